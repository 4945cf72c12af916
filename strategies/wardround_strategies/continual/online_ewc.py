"""Online EWC (Schwarz et al., 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from wardround.strategy import Moment, Pull, Server, Site, Store, Strategy
from wardround_strategies.continual.ewc import EWC, FisherExamples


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
