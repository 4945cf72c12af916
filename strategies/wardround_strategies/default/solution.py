"""The server's half of `evidence`: from the totals to weights, and to what calibrates them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wardround.payloads import Store, under, within
from wardround.strategy import Revision, Server
from wardround_strategies.default import totals
from wardround_strategies.default.combinations import Combinations
from wardround_strategies.default.design import Design
from wardround_strategies.default.discriminant import dimensions, discriminant
from wardround_strategies.default.posterior import Fit, Normal, Responses, fit
from wardround_strategies.default.prior import TERMS, Prior
from wardround_strategies.default.totals import Totals

BENT = (*TERMS, "unit")
"""The families that the simpler model of labels goes without."""


@dataclass(frozen=True)
class Solved:
    """One target's regression."""

    target: int
    totals: Totals
    responses: Responses
    fit: Fit


class Solution:
    """Adds a stage's sums to the totals, and solves those."""

    def __init__(self, server: Server, sums: Store, caution: float) -> None:
        self.network, self.outcome, self.kept = server.network, server.outcome, server.private
        self.design, self.caution = Design(server.network, server.shared.get("_kept")), caution
        totals.follow(self.kept, self.design.keys, totals.response_keys(self.outcome))
        totals.add(self.kept, sums)
        self.sizes = [len(names) for names in self.outcome.response_names]
        self.groups = totals.regroup(self.kept, len(self.sizes))
        self.meanings = self.design.meanings()

    def of_scores(self, again: bool) -> Revision:
        """Solves for the shared and the sites' own terms; `again` from the last fit's prior."""
        columns, targets = len(self.meanings), len(self.sizes)
        shared, facts = torch.zeros(columns, targets).double(), torch.zeros(3, targets).double()
        own: dict[int, dict[int, Tensor]] = {}
        for solved in self._solved(torch.arange(columns), again):
            target, total, found = solved.target, solved.totals, solved.fit
            shared[:, target], theirs = found.mean[:, 0].tensor_split([columns])
            own[target] = dict(zip(total.sites, theirs.view(-1, total.own), strict=True))
            sizes = total.gram.diagonal()[: total.own] / total.gram[0, 0]
            between = found.variance[columns:].view(-1, total.own)[:1] @ sizes
            facts[:, target] = facts.new_tensor([found.leverage, found.noise, float(between.sum())])
        calibration = dict(zip(("leverage", "_noise", "between"), facts, strict=True))
        return Revision(
            self.design.weights(shared), calibration=calibration | _site_terms(own, targets)
        )

    def of_labels(self) -> Revision:
        """Solves for the logits with all columns and, unless it forecasts, with the plain ones."""
        every = torch.arange(len(self.meanings))
        plain = every[[family not in BENT for family, _ in self.meanings]]
        forecasts = self.outcome.columns.forecasts
        choices = [every] if forecasts or len(plain) == len(every) else [every, plain]
        count, known = len(choices), dict[str, Tensor]()
        logits = [torch.zeros(count, len(every), size).double() for size in self.sizes]
        known["trial/leverage"] = torch.zeros(count, len(self.sizes)).double()
        for t, size in enumerate(self.sizes):
            known[f"trial/own/{t}"] = torch.zeros(count, size, size).double()
            known[f"trial/linear/{t}"] = torch.zeros(count, 1 + size, size).double()
        for choice, columns in enumerate(choices):
            for solved in self._solved(columns):
                t = solved.target
                found = discriminant(solved.totals.gram, solved.responses, solved.fit)
                logits[t][choice, columns] = found.logits
                known[f"trial/own/{t}"][choice] = found.own
                known[f"trial/linear/{t}"][choice] = found.linear
                known["trial/leverage"][choice, t] = solved.fit.leverage
        outputs = self.network.objective.outputs_for(torch.cat(logits, 2))
        known["trial/weights"] = torch.stack([*map(self.design.weights, outputs)])
        return Revision(known["trial/weights"][0], calibration=known)

    def _solved(self, columns: Tensor, again: bool = False) -> Iterator[Solved]:
        """Fits each target that has examples on these shared columns."""
        roles = self.network.shape.roles
        for group in self.groups:
            if not (count := float(self.kept["_repeats"][group[0], 0])):
                continue
            total = Totals.of(self.kept, group, columns)
            named = [self.meanings[i] for i in columns.tolist()] + total.site_meanings
            combined = Combinations.of(total.gram, named, roles)
            normal = Normal(combined.gram(total.gram), count)
            prior = Prior.of(named + combined.factors, roles, normal.gram, self.design.dropped)
            for target, y in zip(group, self._responses(total, group, count), strict=True):
                start = within(f"_fit/{target}", self.kept) if again else {}
                own = replace(y, moments=combined.sums(y.moments))
                found = fit(normal, prior, own, self.caution, start)
                if self.outcome.intervals:
                    self.kept.update(under(f"_fit/{target}", found.start))
                mean, variance = combined.coefficients(found.mean), found.variance[: len(named)]
                yield Solved(target, total, y, replace(found, mean=mean, variance=variance))

    def _responses(self, total: Totals, group: list[int], count: float) -> Iterator[Responses]:
        effects = [*totals.design_effects(self.kept, self.sizes)]
        squares = self.kept["_squares"].split_with_sizes(self.sizes)
        moments = total.moments.split_with_sizes(self.sizes, 1)
        for t in group:
            worth = dimensions(moments[t][0]) if self.outcome.labelled else 1.0
            yield Responses(moments[t], float(squares[t].sum()), count, effects[t], worth)


def _site_terms(own: dict[int, dict[int, Tensor]], targets: int) -> Store:
    """The sites' ids, and their own coefficients as `[sites, first columns, targets]`."""
    sites = sorted({site for theirs in own.values() for site in theirs})
    width = max((len(x) for theirs in own.values() for x in theirs.values()), default=0)
    terms = torch.zeros(len(sites), width, targets, dtype=torch.float64)
    for target, theirs in own.items():
        for place, site in enumerate(sites):
            if site in theirs:
                terms[place, : len(theirs[site]), target] = theirs[site]
    return {"term_sites": terms.new_tensor(sites), "site_terms": terms} if sites else {}
