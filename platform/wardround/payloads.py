"""JSON and tensors: the one form in which anything is sent or stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Payload:
    """Whoever holds a payload may read its tensors but not change them."""

    facts: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Mapping[str, Any]) -> "Payload":
        """Arrays become tensors, and everything else facts."""
        arrays = {name: x for name, x in parts.items() if isinstance(x, np.ndarray)}
        facts = {name: x for name, x in parts.items() if name not in arrays}
        return cls(facts, {name: torch.from_numpy(x) for name, x in arrays.items()})

    def parts(self) -> dict[str, Any]:
        """The reverse of `of`."""
        return self.facts | {name: tensor.numpy() for name, tensor in self.tensors.items()}

    def size(self) -> int:
        """The bytes that it takes to send."""
        return len(json.dumps(self.facts)) + sum(x.nbytes for x in self.tensors.values())

    def including(self, name: str, inner: "Payload") -> "Payload":
        return Payload(self.facts | {name: inner.facts}, self.tensors | under(name, inner.tensors))

    def __getitem__(self, name: str) -> "Payload":
        """The payload that was included under this name."""
        return Payload(self.facts[name], within(name, self.tensors))


SiteState = dict[str, Payload]
"""What a site keeps, by name."""


def under(prefix: object, named: Mapping[str, T]) -> dict[str, T]:
    """The entries renamed to `prefix/name`."""
    return {f"{prefix}/{name}": value for name, value in named.items()}


def within(prefix: object, named: Mapping[str, T]) -> dict[str, T]:
    """The entries named `prefix/name`, by name."""
    start = f"{prefix}/"
    return {name[len(start) :]: value for name, value in named.items() if name.startswith(start)}
