"""Imports one module of a library without running the packages above it."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from types import ModuleType


def bare_import(name: str, packages: Sequence[str]) -> ModuleType:
    """Imports a module while empty packages stand in for these, given from the top down.

    They are gone afterwards, so a later import of the library is whole. It finds this module
    loaded, and so has the same classes.
    """
    absent = [package for package in packages if package not in sys.modules]
    try:
        for package in absent:
            if (spec := importlib.util.find_spec(package)) is None:
                raise ModuleNotFoundError(f"No module named {package!r}", name=package)
            sys.modules[package] = importlib.util.module_from_spec(spec)
        return importlib.import_module(name)
    finally:
        for package in absent:
            sys.modules.pop(package, None)
