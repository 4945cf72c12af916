"""Where each named parameter lies in the flat vector of weights."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor


class Layout:
    """Parameter names and shapes, in order. `shapes` is plain data, so it can travel."""

    def __init__(self, shapes: Mapping[str, Sequence[int]]) -> None:
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self._sizes)

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of the parameters in `[..., size]`, by name."""
        parts = zip(self.shapes.items(), flat.split_with_sizes(self._sizes, -1), strict=True)
        return {name: part.view(flat.shape[:-1] + shape) for (name, shape), part in parts}

    def join(self, named: Mapping[str, Tensor]) -> Tensor:
        """The flat vector of these parameters."""
        return torch.cat([named[name].detach().flatten() for name in self.shapes])

    def carry(self, flat: Tensor, old: "Layout") -> Tensor:
        """A tensor over `old` laid out as this: old values in each leading corner, else zero."""
        carried = flat.new_zeros(*flat.shape[:-1], self.size)
        parts = self.split(carried)
        for name, part in old.split(flat).items():
            parts[name][tuple(map(slice, part.shape))] = part
        return carried

    def follow(self, store: Mapping[str, Tensor], old: "Layout") -> dict[str, Tensor]:
        """A strategy's store after the model has grown from `old`."""
        return {
            name: self.carry(tensor, old) if tensor.shape[-1:] == (old.size,) else tensor
            for name, tensor in store.items()
        }
