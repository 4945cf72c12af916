"""A block model's weights, unit by unit: what enters each, what leaves it, and which are dead."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from wardround.learning.layout import Layout


class Units:
    """A layout's units and channels, in the order of `layout.units`. A matrix's rows enter them."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.ids = np.array([unit for ids in layout.units.values() for unit in ids], np.int64)
        self.groups = [group for group, ids in layout.units.items() for _ in ids]
        order = np.argsort(self.ids)
        self._places = {
            (name, axis): torch.from_numpy(order[np.searchsorted(self.ids, ids, sorter=order)])
            for name in layout.shapes
            for axis in (0, 1)
            if (ids := layout.ids(name, axis)) is not None
        }

    def incoming(self, flat: Tensor) -> Tensor:
        """Per unit, the sum over the connections that enter it."""
        return self._sums(flat, 0)

    def outgoing(self, flat: Tensor) -> Tensor:
        """Per unit, the sum over the connections that leave it."""
        return self._sums(flat, 1)

    def touching(self, chosen: Tensor) -> Tensor:
        """A flat mask of all weights that would go with these units."""
        mask = torch.zeros(self.layout.size, dtype=torch.bool)
        for _, places, view in self._views(mask):
            view.logical_or_(chosen[places, None])
        return mask

    def touched(self, mask: Tensor) -> Tensor:
        """The units that have any weight in a flat mask."""
        found = torch.zeros(len(self.ids), dtype=torch.bool)
        for _, places, view in self._views(mask):
            found[places] |= view.any(-1).any(0)
        return found

    def size_without(self, chosen: Tensor) -> int:
        """The number of weights that would be left without these units."""
        sizes = {name: math.prod(shape) for name, shape in self.layout.shapes.items()}
        for (name, _), places in self._places.items():
            sizes[name] = sizes[name] // len(places) * int((~chosen[places]).sum())
        return sum(sizes.values())

    def dead(self, pruned: Tensor) -> Tensor:
        """The units that nothing reads. Removing them changes no output."""
        return self.outgoing(~pruned) == 0

    def by_proxy(self, pruned: Tensor, frozen: Tensor) -> Tensor:
        """Extends `pruned` to all weights of the units that it leaves with no input or reader."""
        fed, free = self.incoming(torch.ones_like(pruned)) > 0, ~self.touched(frozen)
        while True:
            lost = self.dead(pruned) | (fed & (self.incoming(~pruned) == 0))
            more = pruned | self.touching(lost & free)
            if more.equal(pruned):
                return pruned
            pruned = more

    def _sums(self, flat: Tensor, wanted: int) -> Tensor:
        total = torch.zeros(len(self.ids), dtype=torch.float64)
        for (name, axis), places, view in self._views(flat):
            if axis == wanted and len(self.layout.shapes[name]) > 1:
                total.index_add_(0, places, view.sum((0, 2)).double())
        return total

    def _views(self, flat: Tensor) -> Iterator[tuple[tuple[str, int], Tensor, Tensor]]:
        """Yields each axis of units, with its tensor viewed as `[before, units, after]`."""
        parts = self.layout.split(flat)
        for (name, axis), places in self._places.items():
            if (part := parts[name]).numel():
                yield (name, axis), places, part.view(len(part) if axis else 1, len(places), -1)
