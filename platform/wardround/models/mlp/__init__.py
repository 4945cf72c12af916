"""The model `mlp`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from wardround.learning.model import Model, Shape
from wardround.models.options import Widths

if TYPE_CHECKING:
    from wardround.models.mlp.module import Perceptron


@dataclass(frozen=True)
class MLP(Model):
    """A multilayer perceptron."""

    hidden: Annotated[Widths, "Units in each hidden layer."] = (32,)
    activation: Annotated[Literal["relu", "tanh"], "`relu` or `tanh`."] = "relu"
    skip: Annotated[bool, "Add a linear path from the inputs to the outputs."] = False

    def build(self, shape: Shape) -> Perceptron:
        from wardround.models.mlp.module import Perceptron

        return Perceptron(self, shape)
