"""The multilayer perceptron's module."""

import itertools

import torch
from torch import Tensor, nn

from wardround.learning.layers import Dense
from wardround.models import MLP, Shape, Traits


class Perceptron(nn.Module):
    """Dense layers whose output starts at zero."""

    def __init__(self, options: MLP, shape: Shape) -> None:
        super().__init__()
        widths = [shape.inputs, *options.hidden]
        self.hidden = nn.ModuleList(Dense(*pair) for pair in itertools.pairwise(widths))
        self.output = Dense(widths[-1], shape.outputs, gain=0)
        self.skip = Dense(shape.inputs, shape.outputs, gain=0, bias=False) if options.skip else None
        self.activation = getattr(torch, options.activation)

    def traits(self) -> Traits:
        return Traits([self.output, self.skip], stacks=True)

    def forward(self, inputs: Tensor) -> Tensor:
        x = inputs
        for layer in self.hidden:
            x = self.activation(layer(x))
        outputs: Tensor = self.output(x)
        return outputs if self.skip is None else outputs + self.skip(inputs)
