"""FedAdagrad (Reddi et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Gt, Lt

from wardround_strategies.federated.adaptive import Adaptive

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedAdagrad(Adaptive):
    """Adagrad at the server: the second moment is the sum of all squared changes."""

    search: ClassVar = {"rate": (0.02, 0.005, 0.1)}

    # Its steps shrink from the first, so ten of them go as far as Adam's at a quarter of the rate.
    rate: Annotated[float, Gt(0), "The server's learning rate."] = 0.02
    beta1: Annotated[float, Ge(0), Lt(1), "The decay of the mean step."] = 0.0

    def second(self, v: Tensor, squares: Tensor) -> Tensor:
        return v + squares
