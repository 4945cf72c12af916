"""Instruments by which a device check observes the training that runs in its own thread."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Instruments:
    around_steps: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered for the steps of each round of each stack, and for nothing else."""
    dropout: bool = True
    """Each kind of device draws other masks, so two can be compared only without them."""

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _APPLIED.set(self)
        try:
            yield
        finally:
            _APPLIED.reset(token)


_APPLIED = ContextVar[Instruments]("instruments")
_NONE = Instruments()


def instruments() -> Instruments:
    """The instruments in use. In an ordinary run they change nothing."""
    return _APPLIED.get(_NONE)
