"""FedAdam (Reddi et al., 2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Lt

from wardround_strategies.federated.adaptive import Adaptive

if TYPE_CHECKING:
    from torch import Tensor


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
