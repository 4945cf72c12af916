"""`wardround new`: writes a plug-in's package, ready to install."""

import keyword
import re
from pathlib import Path

from wardround import disk, plugins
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
    cls, module = cls + "Method" * taken, "_".join(["wardround", *words, "strategy"])
    disk.make_folder(folder, exist_ok=False)
    disk.write_templates(__name__, FILES, folder, name=name, module=module, cls=cls)
    return folder
