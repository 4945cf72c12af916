"""JSON and tensors, the one form in which anything is sent or stored."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
Store: TypeAlias = dict[str, "Tensor"]
"""Tensors by name."""


@dataclass(frozen=True)
class Payload:
    """Facts for JSON, and named tensors. Whoever holds one may not change its tensors."""

    facts: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    text: str = field(default="", compare=False, repr=False)
    """The facts as JSON, if they were read from it. It saves encoding them again."""

    @classmethod
    def of(cls, arrays: Mapping[str, np.ndarray]) -> Payload:
        import torch

        return cls({}, {name: torch.from_numpy(x) for name, x in arrays.items()})

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tensor.numpy() for name, tensor in self.tensors.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the tensors as NumPy arrays, which Ray moves without pickling their contents."""
        return _unpickled, (self.facts, self.arrays())

    def size(self) -> int:
        """The bytes that it takes to send."""
        text = self.text or json.dumps(self.facts)
        return len(text) + sum(x.nbytes for x in self.tensors.values())

    def including(self, name: str, inner: Payload) -> Payload:
        return Payload(self.facts | {name: inner.facts}, self.tensors | under(name, inner.tensors))

    def __getitem__(self, name: str) -> Payload:
        """The payload that was included under this name."""
        return Payload(self.facts[name], within(name, self.tensors))


def _unpickled(facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> Payload:
    return Payload(facts, Payload.of({name: x.copy() for name, x in arrays.items()}).tensors)


SiteState: TypeAlias = dict[str, Payload]
"""What a site keeps, by name."""


def under(prefix: object, named: Mapping[str, T]) -> dict[str, T]:
    """The entries renamed to `prefix/name`."""
    return {f"{prefix}/{name}": value for name, value in named.items()}


def within(prefix: object, named: Mapping[str, T]) -> dict[str, T]:
    """The entries named `prefix/name`, by name."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in named.items() if name.startswith(start)}


def pack(value: Any) -> Payload:
    """Packs a dataclass into a payload, by its fields' types. A field that is None is left out.

    A `Store` goes under its field's name, but one named `tensors` keeps the names that it has.
    """
    packed = Payload()
    for name, form in _forms(value.__class__):
        if (own := getattr(value, name)) is None:
            continue
        if form == "fact":
            packed.facts[name] = own
        elif form == "store":
            packed.tensors.update(own if name == "tensors" or not own else under(name, own))
        elif form == "tensor":
            packed.tensors[name] = own
        elif form == "array":
            packed.tensors.update(Payload.of({name: own}).tensors)
        else:
            packed = packed.including(name, pack(own))
    return packed


def unpack(cls: type[T], payload: Payload) -> T:
    """Rebuilds a dataclass from a payload. A missing field without a default raises `TypeError`."""
    found: dict[str, Any] = {}
    for name, form in _forms(cls):  # type: ignore[arg-type]
        if form == "store":
            found[name] = payload.tensors if name == "tensors" else within(name, payload.tensors)
        elif name in payload.facts:
            found[name] = payload.facts[name] if form == "fact" else unpack(form, payload[name])
        elif (tensor := payload.tensors.get(name)) is not None:
            found[name] = tensor.numpy() if form == "array" else tensor
    return cls(**found)


@functools.cache
def _forms(cls: Any) -> list[tuple[str, Any]]:
    from torch import Tensor

    def form(hint: Any) -> Any:
        if get_origin(hint) is get_origin(NDArray[np.float64]):  # From NumPy 2.5, an alias.
            return "array"
        plain = {Tensor: "tensor", Tensor | None: "tensor", dict[str, Tensor]: "store"}
        return hint if is_dataclass(hint) else plain.get(hint, "fact")

    hints = get_type_hints(cls, localns={"Tensor": Tensor, "Store": dict[str, Tensor]})
    return [(own.name, form(hints[own.name])) for own in fields(cls)]


@dataclass(frozen=True)
class Sums:
    """Tensors and counts that add up over sites, field by field."""

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self | None:
        """Adds the parts as they come, in memory that does not grow. None if there are none."""
        total = functools.reduce(_added, map(vars, parts), None)
        return None if total is None else cls(**total)

    def __add__(self, other: Self) -> Self:
        return type(self)(**_added(_added(None, vars(self)), vars(other)))


def _added(total: Any, part: Any) -> Any:
    """Adds in place, to a total that began as a copy."""
    if isinstance(part, dict):
        total = total or {}
        return total | {name: _added(total.get(name), x) for name, x in part.items()}
    if isinstance(part, list):
        return [*map(_added, total or [None] * len(part), part)]
    if total is None or part is None:
        return total if part is None else part * 1
    total += part
    return total
