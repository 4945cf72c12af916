"""The kinds of block that progressive models are made of, for images and volumes alike."""

import math
from contextlib import nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from wardround.learning.layers import Dense, Norm
from wardround.learning.training.instruments import instruments

FLAT_SIDE = {2: 8, 3: 4}
"""A larger map is averaged down to this before the flat layer. The paper's is 8 by 8."""
DROPOUT = {"pool": 0.25, "flat": 0.5, "fresh": 0.2}
KERNELS = {"conv": 3, "pool": 3, "stem": 7, "neck": 1, "fresh": 3, "down": 1}
NORMALISE_FIRST = ("neck", "fresh", "down", "norm")
SHRINKS = {"pool": 2, "down": 2, "stem": 4}
"""By how much a block shortens each side."""


def dropout(x: Tensor, rate: float) -> Tensor:
    """Applies dropout with the rate in 256ths. A draw serves 8 values: 5 times faster on a CPU."""
    if not instruments().dropout:
        return x
    if not x.is_cpu:
        return functional.dropout(x, rate)
    cut = round(256 * rate)
    draws = torch.empty(-(-x.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.uint8).ge_(cut).as_strided(x.shape, x.stride())
    return x * kept.to(x.dtype).mul_(256 / (256 - cut))


class Plain(nn.Module):
    """A dense layer, for a form's columns and for merging. Without an activation, the output."""

    def __init__(self, inputs: int, outputs: int, activation: str | None, random: bool) -> None:
        super().__init__()
        self.linear = Dense(inputs, outputs, gain=float(bool(activation)))
        self.activation = getattr(torch, activation) if activation else None
        if random:
            _start_as_torch_does(self.linear)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.linear(x)
        return self.activation(y) if self.activation else y


class Spatial(nn.Module):
    """A ConvNet or DenseNet block (Table 1 or 2), for maps `side` long on each of `axes` axes."""

    def __init__(self, kind: str, inputs: int, outputs: int, axes: int, side: int) -> None:
        super().__init__()
        self.kind, self.axes = kind, axes
        self.norm = Norm(inputs if kind in NORMALISE_FIRST else outputs)
        self.linear: nn.Module = nn.Identity()
        if kind == "flat":
            self.linear = Dense(inputs * min(side, FLAT_SIDE[axes]) ** axes, outputs, 0, False)
            _start_as_torch_does(self.linear)
        elif kind in KERNELS:
            size, stride = KERNELS[kind], 1 + (kind == "stem")
            convolution = nn.Conv2d if axes == 2 else nn.Conv3d
            self.linear = convolution(inputs, outputs, size, stride, size // 2, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        kind = self.kind
        if kind in NORMALISE_FIRST:
            x = self._convolved(self.norm(x).relu_())
            x = self._pool("avg", x, 2, ceil_mode=True) if kind == "down" and x.shape[2] > 1 else x
            x = x.flatten(2).mean(2) if kind == "norm" else x
        elif kind == "flat":
            if x.shape[2] > FLAT_SIDE[self.axes]:
                x = self._pool("adaptive_avg", x, FLAT_SIDE[self.axes])
            x = self.norm(self.linear(x.flatten(1))).relu_()
        else:  # Pooling before the ReLU gives the same result for a quarter of the work.
            x = self.norm(self._convolved(x))
            x = self._pool("max", x, 2, ceil_mode=True) if kind == "pool" else x
            x = (self._pool("max", x, 3, 2, 1) if kind == "stem" else x).relu_()
        return dropout(x, DROPOUT[kind]) if self.training and kind in DROPOUT else x

    def _convolved(self, x: Tensor) -> Tensor:
        # In bfloat16 on a CPU, torch 2.14 gets the weights' gradient wrong for so small a map.
        tiny = x.is_cpu and x.shape[2] < KERNELS.get(self.kind, 0)
        with torch.autocast("cpu", enabled=False) if tiny else nullcontext():
            y: Tensor = self.linear(x.float() if tiny else x)
        return y

    def _pool(self, how: str, x: Tensor, *sizes: int, **options: bool) -> Tensor:
        # A CPU cannot average volumes in bfloat16.
        exact = x.float() if self.axes == 3 else x
        pooled: Tensor = getattr(functional, f"{how}_pool{self.axes}d")(exact, *sizes, **options)
        return pooled.to(x.dtype)


def _start_as_torch_does(layer: Dense) -> None:
    bound = 1 / math.sqrt(max(layer.weight.shape[1], 1))
    for parameter in layer.parameters():
        parameter.detach().uniform_(-bound, bound)
