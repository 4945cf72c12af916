"""Optimisers at the server: momentum (Hsu et al., 2019) and adaptive ones (Reddi et al., 2021)."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Gt, Le, Lt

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


@dataclass(frozen=True)
class Adaptive(Strategy, ABC):
    """The base of adaptive optimisers at the server.

    With d = merged - weights: m = beta1 m + (1 - beta1) d, and a step of m / (sqrt(v) + tau).
    """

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
        """The factor on the rate in this step, counted from 1."""
        return 1.0

    def update(self, server: Server, merged: Tensor, reports: Store) -> Tensor:
        state, change = server.private, merged - server.weights
        state["m"] = state.get("m", 0 * change).lerp(change, 1 - self.beta1)
        state["v"] = self.second(state.get("v", 0 * change), change.square())
        state["steps"] = state.get("steps", change.new_zeros(())) + 1
        rate = self.rate * self.factor(int(state["steps"]))
        stepped = server.weights + rate * state["m"] / (state["v"].sqrt() + self.tau)
        return merged.lerp(stepped, self.strength)


@dataclass(frozen=True)
class FedAdagrad(Adaptive):
    """Adagrad at the server: the second moment is the sum of all squared changes."""

    search: ClassVar = {"rate": (0.02, 0.005, 0.1)}

    # Its steps shrink from the first, so ten of them go as far as Adam's at a quarter of the rate.
    rate: Annotated[float, Gt(0), "The server's learning rate."] = 0.02
    beta1: Annotated[float, Ge(0), Lt(1), "The decay of the mean step."] = 0.0

    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        return v + squares


@dataclass(frozen=True)
class FedAdam(Adaptive):
    """Adam at the server, on the sites' merged change."""

    beta2: Annotated[float, Ge(0), Lt(1), "The decay of the second moment."] = 0.99
    debias: Annotated[bool, "Correct the moments as Flower does. The paper does not."] = False

    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        return v.lerp(squares, 1 - self.beta2)

    def factor(self, step: int) -> float:
        if not self.debias:
            return 1.0
        return math.sqrt(1 - self.beta2 ** (step + 1)) / (1 - self.beta1 ** (step + 1))


@dataclass(frozen=True)
class FedYogi(Adaptive):
    """As FedAdam, with a second moment that moves by additions and so falls slowly."""

    beta2: Annotated[float, Ge(0), Lt(1), "One less the size of those additions."] = 0.99

    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        return v - (1 - self.beta2) * squares * (v - squares).sign()
