"""Bayesian regression across sites and stages, with its prior chosen by the evidence."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Gt

from wardround.errors import InputError
from wardround.strategy import Moment, Pull, Revision, Server, Site, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor

    from wardround.learning.network import Network

MOST_WEIGHTS = 2000
"""Per target. A site sends the square of this, and the server's work grows with its cube.
A site's work also grows with the number of labels, so beyond six the limit falls."""
NEWTON_PASSES = 3


@dataclass(frozen=True)
class Evidence(Strategy):
    """For `basis` and `linear`: ends each stage at the posterior mode of all rows so far.

    Sites sum the Gauss-Newton curvature H and the gradient g of their stage's loss at the
    aggregated weights w. The server adds H and H w - g to those of earlier stages, chooses each
    weight's prior variance by the marginal likelihood, and solves for the mode. For a score that
    is exact; for labels it is the Laplace approximation, after three Newton steps.
    """

    search: ClassVar = {"caution": (1.25, 1.0, 2.0), "outlier": (3.0, 2.0, 10.0)}

    caution: Annotated[float, Ge(1), "Divides the evidence for a wider prior."] = 1.25
    outlier: Annotated[
        Annotated[float, Gt(0)] | None, "An error beyond this many spreads counts for less (Huber)."
    ] = 3.0
    weighted: Annotated[bool, "Weight each score by its expected precision."] = True

    @staticmethod
    def suits(network: Network) -> bool:
        """Whether the model is linear in its weights, and small enough."""
        terms, roots = network.traits.terms, max(network.objective.roots_by_target)
        if not terms or network.objective.graded:
            return False
        return terms.widest**2 * max(roots / 6, 1) <= MOST_WEIGHTS**2

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        if "stiffness" in moment.shared:
            yield Pull(moment.shared["stiffness"] / moment.examples, moment.shared["mode"])
        elif not self.suits(moment.network):
            raise InputError(
                f"'evidence' needs the model 'basis' or 'linear', with at most {MOST_WEIGHTS:,} "
                "weights for each target, and no comparisons. Use 'default' or 'curvature'."
            )

    def summarise(self, site: Site) -> Store:
        from wardround_strategies.default.posterior import likelihood_sums

        data, share = site.data, site.data.measured * site.independence[:, None]
        trust = share * self._trust(site)
        sums = likelihood_sums(site.network, site.weights, replace(data, measured=trust))
        squares = (trust * data.truth.square()).double().sum(0)
        for target, count in enumerate(share.double().sum(0)):
            sums |= {f"count {target}": count, f"squares {target}": squares[target]}
        return sums

    def consolidate(self, server: Server, summaries: Store) -> Revision:
        from wardround_strategies.default.posterior import posterior

        again = not server.network.objective.quadratic and server.attempt < NEWTON_PASSES
        found = posterior(server.network, server.weights, server.private, summaries, self.caution)
        if not again:
            server.private.update(found.sums)
            server.shared.update(stiffness=found.stiffness, mode=found.mode)
        return Revision(found.mode, again)

    def _trust(self, site: Site) -> Tensor | float:
        if site.spread is None or not site.network.objective.quadratic:
            return 1.0
        size = site.spread.relative(site.data.inputs)
        size = size if self.weighted else size**0
        trust = size**-2
        if self.outlier:
            error = site.network.outputs(site.weights, site.data) - site.data.truth
            ratio = self.outlier * site.spread.rms * size / error.abs()
            trust = trust * ratio.nan_to_num(nan=1).clamp(max=1)
        return trust.float()
