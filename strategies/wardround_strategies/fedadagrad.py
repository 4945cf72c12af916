"""FedAdagrad (Reddi et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Lt

from wardround_strategies.adaptive import Adaptive

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedAdagrad(Adaptive):
    """Adagrad at the server: the second moment is the sum of all squared changes."""

    beta1: Annotated[float, Ge(0), Lt(1), "The decay of the mean step."] = 0.0

    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        return v + squares
