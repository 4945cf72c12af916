"""Notices a tensor that was put in place of a view of flat weights, and then never read."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from torch import Tensor
from torch.utils._pytree import register_pytree_node

_LOST: ContextVar[list[str] | None] = ContextVar("lost", default=None)


@contextmanager
def watching() -> Iterator[list[str]]:
    """Yields a list that gets the name of each such tensor, as its dict is dropped."""
    token = _LOST.set(lost := list[str]())
    try:
        yield lost
    finally:
        _LOST.reset(token)


def handed(views: dict[str, Tensor]) -> dict[str, Tensor]:
    """The views, in a dict that is watched within `watching`."""
    return views if (lost := _LOST.get()) is None else _Watched(views, lost)


class _Watched(dict[str, Tensor]):
    def __init__(self, views: dict[str, Tensor], lost: list[str]) -> None:
        super().__init__(views)
        self._lost, self._seen = lost, {id(x): x for x in views.values()}

    def _read(self, result: Any) -> Any:
        self._seen |= {id(x): x for x in super().values()}
        return result

    def __getitem__(self, name: str) -> Tensor:
        tensor = super().__getitem__(name)
        self._seen[id(tensor)] = tensor
        return tensor

    def __iter__(self) -> Any:
        return self._read(super().__iter__())

    def get(self, *arguments: Any) -> Any:
        return self._read(super().get(*arguments))

    def items(self) -> Any:
        return self._read(super().items())

    def values(self) -> Any:
        return self._read(super().values())

    def __reduce__(self) -> Any:
        return OrderedDict, (), None, None, iter(self.items())

    def __del__(self) -> None:
        self._lost += [name for name, x in super().items() if id(x) not in self._seen]


# So that `torch.func` takes it for the dict that it stands for.
register_pytree_node(
    _Watched,
    lambda named: ([*named.values()], [*named]),
    lambda values, names: dict(zip(names, values, strict=True)),
)
