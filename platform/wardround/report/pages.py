"""Renders the templates. All text is escaped."""

import functools
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from wardround.runs.folder import write_text
from wardround.text import figure, title


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("wardround.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": figure, "named": title, "count": "{:,.0f}".format}
    return environment


def write_page(path: Path, template: str, **values: Any) -> None:
    write_text(path, _environment().get_template(template).render(values))
