"""Elastic weight consolidation (Kirkpatrick et al., 2017), also online (Schwarz et al., 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from wardround.strategy import Moment, Pull, Server, Site, Store, Strategy

Accumulate = Annotated[bool, "Keep every stage's Fisher, by example count, not only the last."]
FisherExamples = Annotated[
    Annotated[int, Ge(1)] | None, "Examples for the Fisher, shared among the sites. Default: all."
]


@dataclass(frozen=True)
class EWC(Strategy):
    """Holds the weights that mattered to earlier stages near their values then.

    Adds `strength / 2 * sum(F * (weights - anchor) ** 2)`. Each site computes the diagonal Fisher
    per example at the aggregated weights, and the server merges them by example count. F is the
    last stage's mean or, accumulated, the sum over all earlier examples divided by the number in
    this stage, for which a strength of 1 is the Laplace posterior.
    """

    search: ClassVar = {"strength": (1.0, 0.1, 0.3, 3.0, 10.0, 30.0)}
    jobs: ClassVar = ("hold the weights by their Fisher",)

    strength: Annotated[float, Ge(0), "The penalty's weight."] = 1.0
    accumulate: Accumulate = True
    fisher_examples: FisherExamples = None

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        if self.strength and "fisher" in moment.shared:
            scale = self.strength / (moment.examples if self.accumulate else 1)
            yield Pull(scale * moment.shared["fisher"], moment.shared["anchor"])

    def summarise(self, site: Site) -> Store:
        from wardround.learning.curvature.fisher import diagonal_fisher

        sample = site.data
        if self.fisher_examples:
            share = max(round(self.fisher_examples * len(sample) / site.examples), 1)
            sample = site.sample(share)
        fisher = diagonal_fisher(site.network, site.weights, sample)
        return {"fisher": fisher.mul_(len(site.data) / len(sample))}

    def consolidate(self, server: Server, summaries: Store) -> None:
        fisher = summaries["fisher"]
        if self.accumulate:
            server.shared["fisher"] = fisher + server.shared.get("fisher", 0)
        else:
            server.shared["fisher"] = fisher / server.examples
        server.shared["anchor"] = server.weights


@dataclass(frozen=True)
class OnlineEWC(Strategy):
    """EWC whose Fisher fades: after each stage, F = decay * F + that stage's mean Fisher."""

    search: ClassVar = {"strength": EWC.search["strength"], "decay": (0.9, 0.5, 1.0)}
    jobs: ClassVar = EWC.jobs

    strength: Annotated[float, Ge(0), "The penalty's weight."] = 1.0
    decay: Annotated[float, Ge(0), Le(1), "The share of the Fisher that outlasts a stage."] = 0.9
    fisher_examples: FisherExamples = None

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        return EWC(self.strength, accumulate=False).regularise(moment)

    def summarise(self, site: Site) -> Store:
        return EWC(fisher_examples=self.fisher_examples).summarise(site)

    def consolidate(self, server: Server, summaries: Store) -> None:
        faded = self.decay * server.shared.get("fisher", 0)
        server.shared["fisher"] = summaries["fisher"] / server.examples + faded
        server.shared["anchor"] = server.weights
