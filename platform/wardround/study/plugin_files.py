"""Carries a study's plug-in files to a machine that has Wardround, but not the caller's files."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path

from wardround import plugins
from wardround.study import Study

Entry = tuple[plugins.Group, str, str]
"""An entry point's group, name and address."""


@dataclass(frozen=True)
class PluginFiles:
    """The plug-ins' Python files, and a file of pretrained weights."""

    files: dict[str, bytes]
    """By their paths below a folder on `sys.path`."""
    named: dict[Path, str]
    """Those that a study names by their own paths."""
    entries: list[Entry]

    @classmethod
    def of(cls, studies: Iterable[Study]) -> "PluginFiles":
        paths, named, entries = dict[str, Path](), dict[Path, str](), list[Entry]()
        for study in studies:
            weights = study.model.options.get("pretrained")
            for path in (*study.plugins, *([Path(weights)] if isinstance(weights, str) else [])):
                paths[path.name], named[path] = path, path.name
            chosen: list[tuple[plugins.Group, str]] = [("models", study.model.name)]
            chosen += [("strategies", strategy.name) for strategy in study.strategies]
            for group, name in chosen:
                entry = plugins.installed(group).get(name)
                top = plugins.find(group, name).__module__.partition(".")[0]
                if f"{top}." not in (*plugins.OURS, "__main__."):
                    paths |= _sources(top)
                    entries += [(group, name, entry.value)] if entry else []
        return cls({name: path.read_bytes() for name, path in paths.items()}, named, entries)

    def write(self, folder: Path) -> None:
        for name, contents in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(contents)

    def unpack(self, folder: Path) -> None:
        """Writes the files into an empty folder, and makes this process use them."""
        self.write(folder)
        plugins.MOVED |= {path: folder / name for path, name in self.named.items()}
        adopt(folder, self.entries)


def adopt(folder: Path, entries: Sequence[Entry]) -> None:
    """Makes a folder's plug-ins known. A package that is installed here comes first."""
    sys.path += [str(folder)] * (str(folder) not in sys.path)
    for group, name, address in entries:
        plugins.installed(group).setdefault(name, EntryPoint(name, address, f"wardround.{group}"))


def _sources(top: str) -> dict[str, Path]:
    module = sys.modules[top]
    if not hasattr(module, "__path__"):
        return {f"{top}.py": Path(str(module.__file__))}
    homes = map(Path, module.__path__)
    return {x.relative_to(home.parent).as_posix(): x for home in homes for x in home.rglob("*.py")}
