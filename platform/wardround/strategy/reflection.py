"""Reads a plug-in's compiled code, to find what it uses and what it throws away."""

import dis
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from types import CodeType
from typing import Any

_CACHED: Any = type(cache(len))


def words_of(cls: type, base: type) -> frozenset[str]:
    """The names and strings in a class's code below `base`, and in the functions that it names."""
    return _words_of(tuple(own for own in cls.__mro__ if own not in base.__mro__))


@cache
def _words_of(classes: tuple[type, ...]) -> frozenset[str]:
    waiting = [function for own in classes for function in _functions(vars(own).values())]
    words, seen = set[str](), set(waiting)
    while waiting:
        function = waiting.pop()
        own = set(_words(function.__code__))
        named = [function.__globals__.get(word) for word in own]
        found = set(_functions(named + _closure(function))) - seen
        waiting += [x for x in found if not x.__module__.startswith(("torch", "numpy"))]
        words, seen = words | own, seen | found
    return frozenset(words)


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


def discarded_argument(function: Callable[..., Any]) -> str | None:
    """The last argument's name, if the last thing done with it is to give it a new value."""
    code = inspect.unwrap(function).__code__
    name, discarded, in_place = code.co_varnames[code.co_argcount - 1], False, False
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.endswith("_"):
            return None  # The new value may be the old one, changed in place.
        if name in (step.argval if isinstance(step.argval, tuple) else [step.argval]):
            discarded = step.opname == "STORE_FAST" and not in_place
        in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return name if discarded else None


def discarded_calls(function: Callable[..., Any]) -> Iterator[tuple[int, str]]:
    """Each statement that only calls a method of an argument: its place, and the method's name."""
    code = inspect.unwrap(function).__code__
    steps, arguments = [*dis.get_instructions(code)], code.co_varnames[: code.co_argcount]
    for call, after in itertools.pairwise(steps):
        if call.opname.startswith("CALL") and after.opname == "POP_TOP":
            loads = (x for x in steps if x.opname.startswith("LOAD") and x.offset < call.offset)
            callee = [x.argval for x in loads if _start(x) == _start(call)]
            if len(callee) == 2 and callee[0] in arguments:
                yield arguments.index(callee[0]), callee[1]


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)
