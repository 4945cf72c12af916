"""Experience replay (Chaudhry et al., 2019), with the memory held at the site."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wardround.strategy import Site
from wardround_strategies.continual.rehearsal import Rehearsal

if TYPE_CHECKING:
    from torch import Tensor

    from wardround.learning.inputs.batch import Batch


@dataclass(frozen=True)
class Replay(Rehearsal):
    """Each step adds the loss of a batch of the site's own earlier examples."""

    def join(self, site: Site) -> Batch | None:
        return site.scratch["memory"][self.recall(site)] if site.scratch else None

    def loss(self, site: Site, batch: Batch, outputs: Tensor) -> Tensor | float:
        if not site.joined:
            return 0.0
        old, theirs = site.joined
        return self.strength * site.network.objective.loss(theirs, old).mean()
