"""Dark experience replay, DER++ (Buzzega et al., 2020)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge

from wardround.strategy import Site, Store
from wardround_strategies.continual.rehearsal import Rehearsal

if TYPE_CHECKING:
    from torch import Tensor

    from wardround.learning.inputs.batch import Batch


@dataclass(frozen=True)
class DER(Rehearsal):
    """Replay that also holds the outputs on a second old batch near those when it was stored.

    They are stored at a stage's end, where the paper stores them as it goes.
    """

    alpha: Annotated[float, Ge(0), "The weight of the outputs' mean squared change."] = 0.3
    beta: Annotated[float, Ge(0), "The weight of the old labels' loss."] = 0.5

    def notes(self, site: Site) -> Store:
        from torch.nn.functional import pad

        outputs = site.network.outputs(site.weights, site.data)
        if (old := site.local.get("_memory/outputs")) is not None:  # New labels bring outputs.
            site.local["_memory/outputs"] = pad(
                old, (0, len(outputs.T) - len(old.T)), value=math.nan
            )
        return {"outputs": outputs}

    def join(self, site: Site) -> Batch | None:
        if not site.scratch:
            return None
        memory, site.scratch["rows"] = site.scratch["memory"], self.recall(site)
        both: Batch = memory[site.scratch["rows"]].followed_by(memory[self.recall(site)])
        return both

    def loss(self, site: Site, batch: Batch, outputs: Tensor) -> Tensor | float:
        from wardround.learning.devices import sent

        if not site.joined:
            return 0.0
        rows = sent(site.scratch["rows"], outputs.device)
        (old, now), then = site.joined, site.local["_memory/outputs"][rows]
        change = (now[: len(then), : len(then.T)] - then.nan_to_num()) * then.isfinite()
        labels = site.network.objective.loss(now[len(then) :], old[len(then) :])
        return self.strength * (self.alpha * change.square().mean() + self.beta * labels.mean())
