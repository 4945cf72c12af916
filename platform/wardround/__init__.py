"""Federated, continual learning of disease progression. Names load when first used."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wardround.api import check, compare, grade, new, resume, run
    from wardround.catalogue import catalogue as list  # noqa: F401
    from wardround.errors import InputError
    from wardround.models import Model
    from wardround.results.result import Result
    from wardround.strategy import Strategy
    from wardround.study import Study, load_study

__all__ = [
    "InputError",
    "Model",
    "Result",
    "Strategy",
    "Study",
    "check",
    "compare",
    "grade",
    "load_study",
    "new",
    "resume",
    "run",
]

_HOMES = {
    "InputError": "errors:InputError",
    "Model": "models:Model",
    "Result": "results.result:Result",
    "Strategy": "strategy:Strategy",
    "Study": "study:Study",
    "check": "api:check",
    "compare": "api:compare",
    "grade": "api:grade",
    "list": "catalogue:catalogue",  # Not in __all__, where it would hide the built-in.
    "load_study": "study:load_study",
    "new": "api:new",
    "resume": "api:resume",
    "run": "api:run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wardround' has no attribute '{name}'")
    return pkgutil.resolve_name(f"wardround.{_HOMES[name]}")


def __dir__() -> Any:
    return sorted(_HOMES)
