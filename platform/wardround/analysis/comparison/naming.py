"""Turns the methods that Python code gives into names and arms, which a study file can hold."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from wardround import plugins
from wardround.analysis.comparison.plan import overrides_of, tidy, without_point
from wardround.errors import InputError
from wardround.plugins import addresses
from wardround.strategy import Strategy
from wardround.study import Study, load_study

Part: TypeAlias = str | Strategy | type[Strategy]
Methods: TypeAlias = Part | Sequence[Part | Sequence[Part]] | Mapping[str, Part | Sequence[Part]]
Arms = dict[str, dict[str, Any]]


def with_methods(load: Callable[[list[str] | None], Study], methods: Methods | None) -> Study:
    """The study that compares these methods. `load` gives it with some names as its methods."""
    if methods is None:
        study = load(None)
        sides = (x for own in study.compare.contrasts.values() for x in (*own.of, *own.against))
        planned = [*dict.fromkeys(map(without_point, sides))]
        return study if study.compare.methods or not planned else load(planned)
    if isinstance(methods, str):
        return load(methods.split(","))
    given = [
        _listed(x) for x in _listed(methods.values() if isinstance(methods, Mapping) else methods)
    ]
    # The names go in first, so that the files that they stand for are found beside the study.
    study = load([part for parts in given for part in parts if isinstance(part, str)])
    arms = dict(study.arms)
    names = ["+".join(_name(part, arms) for part in parts) or "fedavg" for parts in given]
    if isinstance(methods, Mapping):
        pairs = zip(map(tidy, methods), names, strict=True)
        named = {key: overrides_of(tidy(name), arms) for key, name in pairs if key != name}
        for key in named.keys() & study.arms.keys():
            raise InputError(f"The study has an arm '{key}' already. Give the method another name.")
        arms, names = study.arms | named, [*map(tidy, methods)]
    return load_study(study, {"arms": arms, "compare.methods": names})


def _listed(given: Any) -> list[Any]:
    many = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    return [*given] if many else [given]


def _name(part: Any, arms: Arms) -> str:
    """The name of one part of a method. An instance gains an arm of that name."""
    if isinstance(part, str):
        return part
    if isinstance(part, type) and issubclass(part, Strategy):
        part = plugins.create("strategies", addresses.address_of(part), {})
    if not isinstance(part, Strategy):
        raise InputError(
            f"{part!r} is not a method. Give a name, a Strategy, or a list of those; "
            "a model or any other key belongs in an arm of the study."
        )
    address, options = addresses.keys_of(part)["name"], _options(part)
    installed = plugins.installed("strategies")
    entry = next((name for name, x in installed.items() if x.value == address), None)
    shown = ", ".join(f"{option}={value!r}" for option, value in options.items())
    label = (entry or type(part).__name__) + f"({shown})" * bool(shown)
    if label == entry and label not in arms:
        return label
    label = label.replace("e+", "e").replace("+", " ")
    arm = {"strategies": [{"name": entry or address} | options]}
    taken = {name.casefold() for name in (*installed, *(k for k, x in arms.items() if x != arm))}
    labels = (label + f" {number}" * (number > 1) for number in itertools.count(1))
    arms[name := next(x for x in labels if x.casefold() not in taken)] = arm
    return name


def _options(strategy: Strategy) -> dict[str, Any]:
    """The options that differ from the class's defaults, as a study file holds them."""
    options, owner = {}, f"'{type(strategy).__name__}'"
    for field in dataclasses.fields(strategy):
        value, factory = getattr(strategy, field.name), field.default_factory
        if value != (field.default if factory is dataclasses.MISSING else factory()):
            options[field.name] = addresses.storable(owner, field.name, value)
    return options
