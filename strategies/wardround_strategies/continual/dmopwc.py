"""Deep multi-order preserving weight consolidation, and its terms for sparsity and time order."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge

from wardround.models import Model
from wardround.strategy import Moment, Pull, Server, Shrink, Store, Strategy
from wardround_strategies.continual.ewc import EWC, Accumulate, FisherExamples


@dataclass(frozen=True)
class Sparsity(Strategy):
    """Sets single weights, and whole inputs, to exactly zero.

    Adds `l1 * |W|_1 + l21 * |W|_2,1` for every weight matrix W. A group of the l2,1 norm is all
    the weights that leave one input unit. Biases are free.
    """

    search: ClassVar = {"l1": (1e-3, 0.0, 1e-4, 0.01), "l21": (1e-3, 0.0, 0.01, 0.03)}

    l1: Annotated[float, Ge(0), "The weight of the l1 norm."] = 1e-3
    l21: Annotated[float, Ge(0), "The weight of the l2,1 norm."] = 1e-3

    def regularise(self, moment: Moment) -> Iterator[Shrink]:
        yield Shrink(self.l1, self.l21)


Horizon = Annotated[Annotated[int, Ge(1)] | None, "T in t / T. Default: `stream.stages`."]


@dataclass(frozen=True)
class TimeOrder(Strategy):
    """Holds all weights near the last stage's, more firmly as time goes on.

    Adds `strength * t / T * |weights - previous| ** 2` in stage t. A stream is open-ended, so T is
    a declared horizon, and t / T stays at 1 beyond it.
    """

    search: ClassVar = {"strength": (0.1, 0.01, 0.03, 0.3, 1.0)}

    strength: Annotated[float, Ge(0), "The penalty's weight."] = 0.1
    horizon: Horizon = None

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        if self.strength and "previous" in moment.shared:
            order = min(moment.stage / (self.horizon or moment.stages), 1)
            existed = moment.shared["existed"]
            yield Pull(2 * self.strength * order * existed, moment.shared["previous"])

    def consolidate(self, server: Server, summaries: Store) -> None:
        server.shared["previous"] = server.weights
        # Weights that join later get False here, and so are not pulled towards zero.
        server.shared["existed"] = server.weights.isfinite()


@dataclass(frozen=True)
class DMoPWC(Strategy):
    """EWC, sparsity and time order together. A weight of 0 switches its term off.

    Equation 6 of "Continually Modeling Alzheimer's Disease Progression via Deep Multi-order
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
