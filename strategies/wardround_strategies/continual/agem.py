"""Averaged gradient episodic memory, A-GEM (Chaudhry et al., 2019)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Le

from wardround.strategy import Site
from wardround_strategies.continual.rehearsal import Rehearsal

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class AGEM(Rehearsal):
    """A gradient that would raise the loss on the memory loses the part that does so."""

    search: ClassVar = {"strength": (1.0, 0.5, 0.25)}

    strength: Annotated[float, Ge(0), Le(1), "The share of that part which is removed."] = 1.0

    def correct(self, site: Site, weights: Tensor, gradient: Tensor) -> None:
        from wardround.learning.curvature import gauss_newton

        if site.scratch:
            old = gauss_newton.gradient(
                site.network, weights, site.scratch["memory"][self.recall(site)]
            ).float()
            harm = (gradient @ old).clamp(max=0) / (old @ old).clamp(min=1e-30)
            gradient.sub_(self.strength * harm * old)
