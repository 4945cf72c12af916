"""The layout of named parameters in the flat vector of weights, and its changes of shape."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardround.learning.parts import handed

INDEXES = {"labels", "features"}


class Layout:
    """Parameter names and shapes, in order. All of it is plain data, so it can travel.

    A model whose units come and go also says which is which. `units` gives each group of them
    ids that are never used again, and `axes` lists the groups along a tensor's leading axes.
    Any other axis only grows at its end. A tensor can thus follow from any earlier layout; also one
    whose axes are the `labels`, or the features that the weights named in `readers` read.
    """

    def __init__(
        self,
        shapes: Mapping[str, Sequence[int]],
        axes: Mapping[str, Sequence[Sequence[str]]] | None = None,
        units: Mapping[str, Sequence[int]] | None = None,
        labels: Sequence[str] = (),
        readers: Sequence[str] = (),
    ) -> None:
        self.labels, self.readers = list(labels), list(readers)
        self.shapes = {name: tuple(shape) for name, shape in shapes.items()}
        self.axes = {name: [*map(list, groups)] for name, groups in (axes or {}).items()}
        self.units = {group: list(ids) for group, ids in (units or {}).items()}
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.size = sum(self._sizes)

    @property
    def features(self) -> int:
        """How many the head reads."""
        return sum(self.shapes[name][1] for name in self.readers)

    def facts(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return {x: getattr(self, x) for x in ("shapes", "axes", "units", "labels", "readers")}

    def __eq__(self, other: object) -> bool:
        ours = self.shapes, self.axes, self.units
        return isinstance(other, Layout) and ours == (other.shapes, other.axes, other.units)

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of the parameters in `[..., size]`, by name."""
        parts = zip(self.shapes.items(), flat.split_with_sizes(self._sizes, -1), strict=True)
        return handed({name: part.view(flat.shape[:-1] + shape) for (name, shape), part in parts})

    def join(self, named: Mapping[str, Tensor]) -> Tensor:
        """The flat vector of these parameters."""
        return torch.cat([named[name].detach().flatten() for name in self.shapes])

    def of(self, named: Mapping[str, Tensor]) -> "Layout":
        """The layout of other tensors over the same units, such as buffers."""
        return Layout({name: tensor.shape for name, tensor in named.items()}, self.axes, self.units)

    def ids(self, name: str, axis: int) -> NDArray[np.int64] | None:
        """The units along an axis, if it has any. Each may take up several places in a row."""
        groups = self.axes[name][axis : axis + 1] if name in self.axes else []
        if not groups or not groups[0]:
            return None
        return np.concatenate([self.units[group] for group in groups[0]]).astype(np.int64)

    def sources(self, name: str, axis: int, old: "Layout") -> NDArray[np.int64]:
        """For each place along an axis, where it was in `old`; -1 if it is new."""
        size, now, before = self.shapes[name][axis], self.ids(name, axis), old.ids(name, axis)
        places = np.arange(size)
        if now is None or before is None:
            return np.where(places < old.shapes[name][axis], places, -1)
        _, ours, theirs = np.intersect1d(now, before, return_indices=True)
        found, each = np.full((len(now), size // len(now)), -1), size // len(now)
        found[ours] = theirs[:, None] * each + np.arange(each)
        return found.ravel()

    def moved(self, name: str, tensor: Tensor, old: "Layout") -> Tensor:
        """Moves a parameter's `[..., *shape]` from `old` to this layout. What is new is zero."""
        count = len(self.shapes[name])
        for axis in range(count):
            tensor = _taken(tensor, axis - count, self.sources(name, axis, old))
        return tensor

    def carry(self, flat: Tensor, old: "Layout") -> Tensor:
        """Moves flat weights `[..., old.size]` from `old` to this layout. What is new is zero."""
        carried = flat.new_zeros(*flat.shape[:-1], self.size)
        parts = self.split(carried)
        for name, part in old.split(flat).items():
            if name in parts:
                parts[name].copy_(self.moved(name, part, old))
        return carried

    def follow(self, store: Mapping[str, Tensor], old: "Layout") -> dict[str, Tensor]:
        """Moves a strategy's store from the `old` layout to this one."""
        followed = {}
        for key, tensor in store.items():
            if axes := _indexes(key):
                for axis, index in enumerate(axes, -len(axes)):
                    tensor = _taken(tensor, axis, self._places(index, old))
                followed[key] = tensor
            elif key.count("|") != 2:
                flat = tensor.shape[-1:] == (old.size,) and "/_" not in f"/{key}"
                followed[key] = self.carry(tensor, old) if flat else tensor
            elif (name := key.split("|")[1]) in self.shapes:
                followed[key] = _taken(tensor, -1, self.sources(name, int(key[-1]), old))
        return followed

    def indexed_sizes(self, key: str) -> list[int]:
        """The sizes of the last axes that a store's key says its tensor has."""
        return [len(self.labels) if x == "labels" else self.features for x in _indexes(key)]

    def _places(self, index: str, old: "Layout") -> NDArray[np.int64]:
        """For each label or feature, where it was in `old`; -1 if it is new."""
        if index == "labels":
            places = {label: place for place, label in enumerate(old.labels)}
            return np.array([places.get(label, -1) for label in self.labels], np.int64)
        widths = [old.shapes[name][1] for name in old.readers]
        starts, parts = dict(zip(old.readers, np.cumsum([0, *widths]), strict=False)), []
        for name in self.readers:
            own = (
                self.sources(name, 1, old) if name in starts else np.full(self.shapes[name][1], -1)
            )
            parts.append(np.where(own < 0, -1, own + starts.get(name, 0)))
        return np.concatenate(parts)


def _indexes(key: str) -> list[str]:
    axes = key.partition("|")[2].split(",")
    return axes if {*axes} <= INDEXES else []


def _taken(tensor: Tensor, axis: int, sources: NDArray[np.int64]) -> Tensor:
    if np.array_equal(sources, np.arange(tensor.shape[axis])):
        return tensor
    shape = list(tensor.shape)
    shape[axis] = len(sources)
    old = np.flatnonzero(sources >= 0)
    places, sources_ = (torch.from_numpy(x).to(tensor.device) for x in (old, sources[old]))
    return tensor.new_zeros(shape).index_copy_(axis, places, tensor.index_select(axis, sources_))
