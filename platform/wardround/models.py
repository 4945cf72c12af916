"""The model contract, and the built-in models' options. Torch loads only when one is built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Ge

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Model(ABC):
    """A frozen dataclass of options that builds a torch module.

    The module maps `[examples, inputs]` to `[examples, outputs]`; outputs of zero are the
    last-value forecast. When a later stage brings new inputs or labels it is built again, larger:
    each parameter keeps its old values in its leading corner, and the rest starts at zero.
    A module with `stacks = True` also accepts a leading axis of sites on its parameters and
    inputs, which lets small sites train together.
    """

    @abstractmethod
    def build(self, inputs: int, outputs: int) -> nn.Module:
        """A new module. Torch's generator is seeded for the call."""


@dataclass(frozen=True)
class Linear(Model):
    """Linear or logistic regression."""

    def build(self, inputs: int, outputs: int) -> nn.Module:
        from wardround.learning.layers import Perceptron

        return Perceptron(inputs, (), outputs)


@dataclass(frozen=True)
class MLP(Model):
    """A multilayer perceptron."""

    hidden: Annotated[tuple[Annotated[int, Ge(1)], ...], "Units in each hidden layer."] = (32,)
    activation: Annotated[Literal["relu", "tanh"], "`relu` or `tanh`."] = "relu"
    skip: Annotated[bool, "Add a linear path from the inputs to the outputs."] = False

    def build(self, inputs: int, outputs: int) -> nn.Module:
        from wardround.learning.layers import Perceptron

        return Perceptron(inputs, self.hidden, outputs, self.activation, self.skip)
