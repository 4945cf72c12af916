"""Memory aware synapses (Aljundi et al., 2018)."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge

from wardround.strategy import Moment, Pull, Server, Site, Store, Strategy


@dataclass(frozen=True)
class MAS(Strategy):
    """Holds each weight by how much it moves the outputs; it needs no labels.

    Adds `strength * sum(importance * (w - anchor) ** 2)`, where each stage adds to the importance
    the mean over its examples of `|d |outputs|^2 / d w|`.
    """

    search: ClassVar = {"strength": (0.3, 0.03, 0.1, 1.0, 3.0)}

    strength: Annotated[float, Ge(0), "The penalty's weight."] = 0.3
    examples: Annotated[int, Ge(1), "The most that a site uses for the importance."] = 2000

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        if "importance" in moment.shared:
            yield Pull(2 * self.strength * moment.shared["importance"], moment.shared["anchor"])

    def summarise(self, site: Site) -> Store:
        from wardround.learning.curvature.fisher import output_sensitivity

        sample = site.sample(self.examples)
        total = output_sensitivity(site.network, site.weights, sample)
        return {"importance": site.share * total / len(sample)}

    def consolidate(self, server: Server, summaries: Store) -> None:
        server.shared["importance"] = summaries["importance"] + server.shared.get("importance", 0)
        server.shared["anchor"] = server.weights
