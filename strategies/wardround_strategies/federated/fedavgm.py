"""FedAvg with momentum at the server (Hsu et al., 2019)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Gt, Lt

from wardround.strategy import Server, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedAvgM(Strategy):
    """Steps along `v = strength * v + (merged - weights)`."""

    search: ClassVar = {"strength": (0.5, 0.9, 0.2)}
    jobs: ClassVar = ("take the server's step",)

    strength: Annotated[float, Ge(0), Lt(1), "The momentum."] = 0.5
    rate: Annotated[float, Gt(0), "The server's learning rate."] = 1.0

    def update(self, server: Server, merged: Tensor, reports: Store) -> Tensor:
        velocity = merged - server.weights + self.strength * server.private.get("velocity", 0)
        server.private["velocity"] = velocity
        return server.weights + self.rate * velocity
