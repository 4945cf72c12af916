"""FedYogi (Reddi et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Lt

from wardround_strategies.federated.adaptive import Adaptive

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedYogi(Adaptive):
    """As FedAdam, with a second moment that moves by additions and so falls slowly."""

    beta2: Annotated[float, Ge(0), Lt(1), "One less the size of those additions."] = 0.99

    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        return v - (1 - self.beta2) * squares * (v - squares).sign()
