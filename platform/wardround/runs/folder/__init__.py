"""A run's folder: claiming it, locking it, and writing files so that none is ever half there."""

import errno
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wardround.errors import InputError, StoppedError

FORMAT = 1
"""The version of the folder, its checkpoint and its model file."""
RECORD, LOCK, PARTIAL = "run.json", ".lock", ".partial"


@contextmanager
def room_for(path: Path) -> Iterator[None]:
    """Turns a full disk into a message."""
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
    """A temporary path to write to, which then takes the place of `path` in one step."""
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


def check_format(found: Any, path: Path) -> None:
    if found != FORMAT:
        raise InputError(
            f"{path} has format {found}, and this release reads {FORMAT}. Upgrade Wardround."
        )


def cache_folder() -> Path:
    import platformdirs

    return Path(
        os.environ.get("WARDROUND_CACHE") or platformdirs.user_cache_dir("wardround")
    ).absolute()


def fresh_folder(name: str) -> Path:
    """Creates `runs/NAME`, or `runs/NAME-2` and so on if that is taken."""
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        if not os.path.lexists(path) and _make(path, exist_ok=False):
            break
    return path


def holds_run(path: Path) -> bool:
    return os.path.isfile(path / RECORD)  # noqa: PTH113  It does not raise for a bad path.


def require_free(path: Path) -> None:
    """Refuses a path that holds anything but the leftovers of a run that never began."""
    try:
        names = [entry.name for entry in path.iterdir()]
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}. Choose another --out.") from None
    if RECORD in names:
        raise InputError(
            f"{path} already holds a run. Choose another --out or, if that run was interrupted, "
            f"continue it with: wardround resume {path}"
        )
    if any(name != LOCK and not name.endswith(PARTIAL) for name in names):
        raise InputError(f"{path} is not empty. Choose another --out.")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Holds the folder for this process. The system frees it if the process dies."""
    _make(path, exist_ok=True)
    try:
        lock = FileLock(path / LOCK, blocking=False).acquire()
    except Timeout:
        raise InputError(
            f"Another process is working in {path}. Wait for it, or stop it."
        ) from None
    with lock:
        yield


def write_record(path: Path, **facts: Any) -> None:
    write_text(path / RECORD, json.dumps({"format": FORMAT} | facts, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    """What `run.json` says of the run in this folder."""
    try:
        record: dict[str, Any] = json.loads((path / RECORD).read_text(encoding="utf-8"))
        version = record["format"]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(
            f"{path} holds no run. Start one with: wardround run STUDY --out {path}"
        ) from None
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path / RECORD} is damaged. Run the study again elsewhere.") from None
    check_format(version, path)
    return record


def _make(path: Path, exist_ok: bool) -> bool:
    try:
        path.mkdir(parents=True, exist_ok=exist_ok)
    except OSError as error:
        if isinstance(error, FileExistsError) and not exist_ok and path.exists():
            return False
        raise InputError(f"Cannot create {path}: {error.strerror}. Choose another --out.") from None
    return True
