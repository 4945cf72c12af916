"""Writes files atomically, so that none is ever half written."""

import errno
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wardround.errors import StoppedError, explained

PARTIAL = ".partial"
"""Ends the name of a file or folder that is still being written."""


@contextmanager
def room_for(path: Path) -> Iterator[None]:
    """Turns a full disk into a `StoppedError` that says what to do."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StoppedError(
            f"Cannot write {path}: {os.strerror(error.errno)}. What was saved before is whole. "
            "Make room, and then give the command again or `wardround resume` the run."
        ) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write to, which then replaces `path` atomically."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with room_for(path):
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def cache_folder() -> Path:
    import platformdirs

    chosen = os.environ.get("WARDROUND_CACHE")
    return Path(chosen or platformdirs.user_cache_dir("wardround")).absolute()


def make_folder(path: Path, exist_ok: bool = True) -> None:
    with explained(f"Cannot create {path}", "Choose another --out.", OSError):
        path.mkdir(parents=True, exist_ok=exist_ok)


def write_templates(package: str, files: Mapping[str, str], folder: Path, **values: Any) -> None:
    """Fills each of a package's templates in, and writes it under its name in `files`."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    jinja = Environment(
        loader=PackageLoader(package), keep_trailing_newline=True, undefined=StrictUndefined
    )
    for template, file in files.items():
        text = jinja.get_template(f"{template}.jinja").render(values)
        (folder / file.format(**values)).write_text(text, encoding="utf-8")
