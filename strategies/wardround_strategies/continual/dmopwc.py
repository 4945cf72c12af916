"""Deep multi-order preserving weight consolidation."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge

from wardround.models import Model
from wardround.strategy import Strategy
from wardround_strategies.continual.ewc import EWC, Accumulate, FisherExamples
from wardround_strategies.continual.sparsity import Sparsity
from wardround_strategies.continual.time_order import Horizon, TimeOrder


@dataclass(frozen=True)
class DMoPWC(Strategy):
    """EWC, sparsity and time order together. A weight of 0 switches its term off.

    Equation 6 of "Continually Modeling Alzheimer's Disease NeuralODE via Deep Multi-order
    Preserving Weight Consolidation":

        loss + ewc / 2 * sum(F * (w - previous) ** 2) + l21 * |w|_2,1 + l1 * |w|_1
             + time_order * t / T * |w - previous| ** 2

    The paper keeps only the last stage's Fisher (`accumulate = false`), from 200 examples.
    """

    search: ClassVar = {
        "ewc": EWC.search["strength"],
        **Sparsity.search,
        "time_order": TimeOrder.search["strength"],
    }

    ewc: Annotated[float, Ge(0), "Lambda 1: the Fisher-weighted pull."] = EWC.strength
    l21: Annotated[float, Ge(0), "Lambda 2: the l2,1 norm, which drops inputs."] = Sparsity.l21
    l1: Annotated[float, Ge(0), "Lambda 3: the l1 norm, which drops weights."] = Sparsity.l1
    time_order: Annotated[float, Ge(0), "Lambda 4: the time-order pull."] = TimeOrder.strength
    horizon: Horizon = None
    accumulate: Accumulate = True
    fisher_examples: FisherExamples = None

    def parts(self, model: Model) -> list[Strategy]:
        parts = [
            (self.ewc, EWC(self.ewc, self.accumulate, self.fisher_examples)),
            (self.l1 + self.l21, Sparsity(self.l1, self.l21)),
            (self.time_order, TimeOrder(self.time_order, self.horizon)),
        ]
        return [part for weight, part in parts if weight]
