"""The sparse group lasso."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge

from wardround.strategy import Moment, Shrink, Strategy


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
