"""What the methods with a memory share: a reservoir of examples that stays at each site."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge

from wardround.errors import InputError
from wardround.payloads import under, within
from wardround.strategy import Server, Site, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Rehearsal(Strategy):
    """A site keeps a uniform sample of all its training examples so far."""

    search: ClassVar = {"strength": (1.0, 0.3, 3.0)}
    jobs: ClassVar = ("decide which old examples are used",)
    remembers: ClassVar = True

    strength: Annotated[float, Ge(0), "The weight of the memory's loss."] = 1.0
    memory: Annotated[int, Ge(1), "Examples that each site keeps."] = 200
    batch_size: Annotated[int, Ge(1), "Of those, how many a step takes."] = 32

    def notes(self, site: Site) -> Store:
        """Anything else to keep of each new example."""
        return {}

    def prepare(self, server: Server) -> None:
        if server.network.objective.graded:
            raise InputError("A memory holds examples and not comparisons. Use 'ewc' or 'lwf'.")

    def start(self, site: Site) -> None:
        if self.strength and (kept := within("_memory", site.local)):
            site.scratch["memory"] = site.encode(kept)

    def recall(self, site: Site) -> Tensor:
        """A batch's places in the memory."""
        return site.draw(len(site.scratch["memory"]), self.batch_size)

    def summarise(self, site: Site) -> Store:
        import torch

        lots = torch.tensor(site.random.random(len(site.data)), device=site.weights.device)
        new, old = site.raw() | self.notes(site) | {"lots": lots}, within("_memory", site.local)
        both = {name: torch.cat([old[name], x]) if old else x for name, x in new.items()}
        kept = both["lots"].argsort()[: self.memory]
        site.local.update(under("_memory", {name: x[kept] for name, x in both.items()}))
        return {}
