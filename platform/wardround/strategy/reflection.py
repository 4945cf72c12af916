"""Reads a plug-in's compiled code, to find what it uses."""

import dis
import inspect
import itertools
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from types import CodeType
from typing import Any

_CACHED: Any = type(cache(len))


def words_of(cls: type, base: type) -> frozenset[str]:
    """The names and strings in a class's code below `base`, and in the functions that it names."""
    return _words_of(_below(cls, base))


def only_read(cls: type, base: type, store: str) -> bool:
    """Whether that code looks things up in a store of this name, and does nothing else with it."""
    codes, reads = [x.__code__ for x in _reached(_below(cls, base))], []
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, CodeType)]
        for step, after in itertools.pairwise(dis.get_instructions(code)):
            if (step.opname, step.argval) == ("LOAD_ATTR", store):
                method = after.argval if after.opname in ("LOAD_ATTR", "LOAD_METHOD") else None
                reads.append(method == "get" or after.opname == "CONTAINS_OP")
    return bool(reads) and all(reads)


def _below(cls: type, base: type) -> tuple[type, ...]:
    return tuple(own for own in cls.__mro__ if own not in base.__mro__)


@cache
def _words_of(classes: tuple[type, ...]) -> frozenset[str]:
    return frozenset(word for x in _reached(classes) for word in _words(x.__code__))


def _reached(classes: tuple[type, ...]) -> set[Any]:
    waiting = [function for own in classes for function in _functions(vars(own).values())]
    seen = set(waiting)
    while waiting:
        function = waiting.pop()
        named = [function.__globals__.get(word) for word in _words(function.__code__)]
        found = set(_functions(named + _closure(function))) - seen
        found = {x for x in found if not x.__module__.startswith(("torch", "numpy"))}
        waiting, seen = [*waiting, *found], seen | found
    return seen


def _functions(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, property | cached_property):
            value = value.fget if isinstance(value, property) else value.func
        if isinstance(value, staticmethod | classmethod | _CACHED):
            value = value.__wrapped__
        if inspect.isfunction(value) and value.__module__:
            yield value


def _closure(function: Any) -> list[Any]:
    """What a function holds of its surroundings: for a decorator's, the one that it wraps."""
    return list(inspect.getclosurevars(function).nonlocals.values())


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        else:
            own = constant if isinstance(constant, tuple | frozenset) else [constant]
            yield from (x for x in own if isinstance(x, str))
