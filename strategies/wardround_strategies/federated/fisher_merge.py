"""Fisher-weighted merging (Matena and Raffel, 2022)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Le

from wardround.strategy import Server, Site, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor


FLOOR = 1e-6
"""Of the mean Fisher. A weight about which no site is surer than this is simply averaged."""


@dataclass(frozen=True)
class FisherMerge(Strategy):
    """Each site has a say in each weight in proportion to its examples times its Fisher."""

    jobs: ClassVar = ("decide how the sites' weights merge", "take the server's step")

    strength: Annotated[float, Ge(0), Le(1), "The power of the Fisher."] = 1.0
    examples: Annotated[int, Ge(1), "For the Fisher, at each site in each round."] = 256

    def report(self, site: Site, weights: Tensor) -> Store:
        from wardround.learning.curvature.fisher import diagonal_fisher

        sample = site.sample(self.examples)
        fisher = diagonal_fisher(site.network, weights, sample) / len(sample)
        say = site.share * fisher**self.strength
        return {"say": say, "sum": say * weights}

    def update(self, server: Server, merged: Tensor, reports: Store) -> Tensor:
        floor = FLOOR * reports["say"].mean() + 1e-30
        return (reports["sum"] + floor * merged) / (reports["say"] + floor)
