"""`wardround new`: a plug-in's package, ready to install."""

import keyword
import re
from pathlib import Path

from jinja2 import Environment, PackageLoader

from wardround import plugins
from wardround.errors import InputError

FILES = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "strategy.py": "{module}.py",
    "test.py": "test_{module}.py",
}


def new_strategy(name: str, folder: Path) -> Path:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name):
        raise InputError(f"'{name}' cannot name a strategy. Use lower-case words, as in my-method.")
    if name in plugins.installed("strategies"):
        raise InputError(f"There is a strategy '{name}' already. Choose another name.")
    words = re.split("[-_]", name)
    cls = "".join(map(str.capitalize, words))
    taken = keyword.iskeyword(cls) or cls in ("Strategy", "Pull", "Annotated")
    values = {
        "name": name,
        "module": "_".join(["wardround", *words, "strategy"]),
        "cls": cls + "Method" * taken,
    }
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise InputError(
            f"Cannot create {folder}: {error.strerror}. Choose another --out."
        ) from None
    templates = Environment(
        loader=PackageLoader("wardround.plugins.scaffold"), keep_trailing_newline=True
    )
    for template, file in FILES.items():
        text = templates.get_template(f"{template}.jinja").render(values)
        (folder / file.format(**values)).write_text(text, encoding="utf-8")
    return folder
