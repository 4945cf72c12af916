"""What the adaptive server optimisers share (Reddi et al., 2021)."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Gt, Le, Lt

from wardround.strategy import Server, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Adaptive(Strategy, ABC):
    """With d = merged - weights: m = beta1 m + (1 - beta1) d, and a step of m / (sqrt(v) + tau)."""

    search: ClassVar = {"rate": (0.005, 0.02, 0.1)}
    jobs: ClassVar = ("take the server's step",)

    rate: Annotated[float, Gt(0), "The server's learning rate."] = 0.005
    beta1: Annotated[float, Ge(0), Lt(1), "The decay of the mean step."] = 0.9
    tau: Annotated[float, Gt(0), "Added to the root of the second moment."] = 1e-3
    strength: Annotated[float, Ge(0), Le(1), "This step's share; the rest is FedAvg's."] = 1.0

    @abstractmethod
    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        """The next second moment."""

    def factor(self, step: int) -> float:
        """Of the rate, in this step from 1."""
        return 1.0

    def update(self, server: Server, merged: Tensor, reports: Store) -> Tensor:
        state, change = server.private, merged - server.weights
        state["m"] = state.get("m", 0 * change).lerp(change, 1 - self.beta1)
        state["v"] = self.second(state.get("v", 0 * change), change.square())
        state["steps"] = state.get("steps", change.new_zeros(())) + 1
        rate = self.rate * self.factor(int(state["steps"]))
        stepped = server.weights + rate * state["m"] / (state["v"].sqrt() + self.tau)
        return merged.lerp(stepped, self.strength)
