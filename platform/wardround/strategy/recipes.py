"""Expands recipes, and refuses a strategy or a combination that could not do what it says."""

from __future__ import annotations

import dataclasses
import difflib
import inspect
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from wardround.errors import HookError, suggest
from wardround.strategy.contract import HOOKS, Solver, Strategy, overrides
from wardround.strategy.reflection import words_of
from wardround.strategy.slips import slips

if TYPE_CHECKING:
    from wardround.models import Model

SOLE_HOOKS = {
    "combine": "decide how the sites' weights merge",
    "task_loss": "replace the task's loss",
    "compress_update": "compress what sites send",
}
FLAGS = ("needs_labels", "needs_matrices", "is_fedavg", "remembers", "validates", "search", "jobs")


def expanded(strategy: Strategy, model: Model) -> list[Strategy]:
    """The strategy or, for a recipe, its parts and theirs."""
    name, parts = type(strategy).__name__, strategy.parts(model)
    parts = list(parts) if isinstance(parts, Iterator) else parts
    if not (isinstance(parts, Sequence) and all(isinstance(part, Strategy) for part in parts)):
        raise HookError(f"{name}.parts should return a list of strategies.")
    cls: type = type(strategy)
    if fault := _fault(cls):
        raise HookError(f"{name}{fault}")
    hooks = [hook for hook in HOOKS if hook != "parts" and overrides(strategy, hook)]
    if hooks and parts and not any(overrides(part, hooks[0]) for part in parts):
        raise HookError(f"{name}.parts leaves out `self`, so its `{hooks[0]}` would never run.")
    inner = ([x] if type(x) is type(strategy) else expanded(x, model) for x in parts)
    return [part for own in inner for part in own]


def clash(method: Sequence[Strategy]) -> str | None:
    """The reason why these strategies cannot be combined, or None if they can."""
    taken: dict[str, Strategy] = {}
    for strategy in method:
        sole = [job for hook, job in SOLE_HOOKS.items() if overrides(strategy, hook)]
        for job in sorted({*strategy.jobs, *sole}):
            if job in taken:
                names = " and ".join(type(x).__name__ for x in (taken[job], strategy))
                return f"{names} would both {job}. Choose one."
            taken[job] = strategy
    return None


@cache
def _fault(cls: type) -> str | None:
    """What is wrong with a class, in words that follow its name."""
    return next(_faults(cls), None)


def _faults(cls: type[Strategy]) -> Iterator[str]:
    base = Solver if issubclass(cls, Solver) else Strategy
    options = {field.name for field in dataclasses.fields(cls)}
    if others := inspect.signature(cls).parameters.keys() - options:
        yield f" takes '{min(others)}', which is no option. Make it a field of a frozen dataclass."
    own = {k: x for c in cls.__mro__[::-1] if c not in base.__mro__ for k, x in vars(c).items()}
    for mixin in cls.__mro__[cls.__mro__.index(Strategy) + 1 :]:
        for name in vars(mixin).keys() & HOOKS:
            if getattr(cls, name) is getattr(Strategy, name):
                yield f" would never run {mixin.__name__}.{name}. Put that base before Strategy."
    for name, value in own.items():
        near = difflib.get_close_matches(name, FLAGS, cutoff=0.85)
        if near and not (hasattr(base, name) or name in options | words_of(cls, Strategy)):
            yield f".{name} means nothing. Did you mean '{near[0]}'?"
        if name in HOOKS and not (callable(getattr(cls, name)) or name in options):
            yield f".{name} should be a method."
        if name in HOOKS and inspect.isfunction(value):
            yield from (f".{name} {slip}" for slip in slips(name, value))
        if name in options and _hides(value, cls.__dataclass_fields__[name].default):
            yield f".{name} would keep its base's value. Annotate it, in a frozen dataclass."
        if not hasattr(base, name) and _is_unused_hook(cls, name):
            hint = f"{suggest(name.strip('_'), HOOKS)} A helper's name may begin with _."
            yield f".{name} is not a hook, and nothing calls it. {hint}"
    if {"module", "clip_grad_norm_"} <= words_of(cls, Strategy) and "correct" in own:
        yield ".correct gets the gradient as an argument. The module's parameters have none."
    pair = ["compress_update", "decompress_update"]
    if (pair[0] in own) != (pair[1] in own):
        yield f" needs both `{pair[0]}` and `{pair[1]}`."


def _hides(value: object, default: object) -> bool:
    """Whether a class's attribute seems to set an option, whose default is in fact another."""
    return value is not default and not inspect.isdatadescriptor(value) and value != default


def _is_unused_hook(cls: type[Strategy], name: str) -> bool:
    """Whether a method looks like a hook, by its name or by taking arguments, and is never used."""
    method = getattr(cls, name)
    if not inspect.isroutine(method) or name in words_of(cls, Strategy) or name.endswith("__"):
        return False
    if any(getattr(vars(own).get(name), "__isabstractmethod__", False) for own in cls.__mro__):
        return False  # It is asked for by a base, as a baseline's `fit` is.
    if name.startswith("_"):
        return name.strip("_") in HOOKS
    # A plain mixin may hold helpers that only other strategies use.
    shared = not any(issubclass(own, Strategy) for own in cls.__mro__ if name in vars(own))
    arguments = inspect.signature(method).parameters.keys() - {"self"}
    return bool((arguments and not shared) or difflib.get_close_matches(name, HOOKS, cutoff=0.8))
