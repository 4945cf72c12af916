"""Lets torch `Dataset`s stand for a study's table in Python."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from wardround import plugins


class ReadDatasets(ABC):
    """The items of torch `Dataset`s. They are read once, since a `Dataset` may not pickle."""

    @abstractmethod
    def defaults(self, pictures: bool) -> dict[str, dict[str, Any]]:
        """The study's keys that describe them; as images only if `pictures` allows it."""

    @abstractmethod
    def provider(self, flatten: bool) -> Any:
        """The object that makes the `table()` and its `images()`."""


def are_datasets(given: Any) -> bool:
    """Whether this is a `Dataset`, read or not, or a sequence or mapping that has one."""
    torch_data = sys.modules.get("torch.utils.data")  # Whoever has a `Dataset` has imported it.
    kinds = (ReadDatasets, torch_data.Dataset) if torch_data else ReadDatasets
    parts = [*given.values()] if isinstance(given, Mapping) else given
    return any(
        isinstance(x, kinds) for x in (parts if isinstance(parts, list | tuple) else [given])
    )


def read_datasets(given: Any) -> ReadDatasets:
    read: ReadDatasets = (
        given if isinstance(given, ReadDatasets) else plugins.find("data", "datasets")(given)
    )
    return read
