"""Lists the installed studies, strategies and models, with their options."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from wardround import plugins

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Entry:
    group: str
    name: str
    summary: str
    options: list[tuple[str, Any, str]]
    """Each a name, a default and a meaning."""


def entries() -> Iterator[Entry]:
    for name in plugins.installed("studies"):
        comment = plugins.find("studies", name).read_text(encoding="utf-8").partition("\n")[0]
        yield Entry("studies", name, comment.lstrip("# "), [])
    for group in "strategies", "models", "scenarios", "cohorts":
        for name in plugins.installed(group):
            cls = plugins.find(group, name)
            summary = (inspect.getdoc(cls) or "").partition("\n")[0]
            yield Entry(group, name, summary, plugins.describe(cls))


def catalogue() -> pd.DataFrame:
    """Lists the installed studies, strategies and models as `group, name, summary, options`."""
    import pandas as pd

    return pd.DataFrame(
        vars(entry) | {"options": {name: default for name, default, _ in entry.options}}
        for entry in entries()
    )
