"""The model contract, and the built-in models' options. Torch loads only when one is built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from annotated_types import Ge

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Shape:
    """What a module reads and writes. Later stages only ever append to it."""

    FLAGS: ClassVar = ("level", "last label", "absence")

    roles: tuple[str, ...]
    """Per input. Of the features: `number`, `level`, `absence`. Of time: `ahead`, `elapsed`,
    `visits`, `clock`. Of a target's past: `last`, `summary`, `change`, `last label`."""
    targets: tuple[int, ...]
    """Per output, the target that it belongs to."""

    @property
    def inputs(self) -> int:
        return len(self.roles)

    @property
    def outputs(self) -> int:
        return len(self.targets)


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
    def build(self, shape: Shape) -> nn.Module:
        """A new module. Torch's generator is seeded for the call."""


@dataclass(frozen=True)
class Linear(Model):
    """Linear or logistic regression."""

    random_start: Annotated[bool, "Start as `torch.nn.Linear` does, instead of at zero."] = False

    def build(self, shape: Shape) -> nn.Module:
        module = Basis(curves=False, interactions=False).build(shape)
        bound = max(shape.inputs, 1) ** -0.5
        for parameter in module.parameters() if self.random_start else ():
            parameter.detach().uniform_(-bound, bound)
        return module


@dataclass(frozen=True)
class Basis(Model):
    """A linear path, plus fixed curves and interactions of the inputs; linear in its weights."""

    curves: Annotated[bool, "Four smooth steps along each of the first 64 numbers."] = True
    interactions: Annotated[bool, "Products of inputs, and sharp steps in the time ahead."] = True

    def build(self, shape: Shape) -> nn.Module:
        from wardround.learning.basis import Additive

        return Additive(shape, self.curves, self.interactions)


@dataclass(frozen=True)
class MLP(Model):
    """A multilayer perceptron."""

    hidden: Annotated[tuple[Annotated[int, Ge(1)], ...], "Units in each hidden layer."] = (32,)
    activation: Annotated[Literal["relu", "tanh"], "`relu` or `tanh`."] = "relu"
    skip: Annotated[bool, "Add a linear path from the inputs to the outputs."] = False

    def build(self, shape: Shape) -> nn.Module:
        from wardround.learning.layers import Perceptron

        return Perceptron(shape.inputs, self.hidden, shape.outputs, self.activation, self.skip)
