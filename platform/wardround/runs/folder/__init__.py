"""A run's folder, with its record, its lock, its files and its versions."""

import errno
import itertools
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wardround.disk import PARTIAL, make_folder, replacing, write_text
from wardround.errors import InputError, explained
from wardround.runs.folder.files import File, Holds

__all__ = ["FORMAT", "File", "Holds", "ReadOnlyError", "RunFolder", "check_format"]

FORMAT = 2
"""The version of the folder, its checkpoint and its model file. Earlier ones are read too."""
VERSIONS = "versions"


class ReadOnlyError(InputError):
    """The folder can be read, but not changed."""


def check_format(found: Any, path: Path) -> None:
    if found not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {found}, and this release reads up to {FORMAT}. Upgrade Wardround."
        )


@dataclass(frozen=True)
class RunFolder:
    """The folder of a run or of a comparison. `folder / File.MODEL` is a file's path."""

    path: Path

    def __truediv__(self, file: File) -> Path:
        return self.path / file

    def __str__(self) -> str:
        return str(self.path)

    @classmethod
    def fresh(cls, name: str) -> "RunFolder":
        """Creates `runs/NAME`, or `runs/NAME-2` and so on if that is taken."""
        make_folder(Path("runs"))
        for path in (Path("runs", name + f"-{n}" * (n > 1)) for n in itertools.count(1)):
            with explained(f"Cannot create {path}", "", OSError), suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    def has(self, file: File) -> bool:
        return os.path.isfile(self / file)  # noqa: PTH113  It does not raise for a bad path.

    @property
    def begun(self) -> bool:
        return self.has(File.RECORD)

    @property
    def finished(self) -> bool:
        return self.has(File.REPORT)

    def require_free(self) -> None:
        """Refuses a path that holds anything but the leftovers of a run that never began."""
        with explained(f"Cannot use {self}", "Choose another --out.", OSError):
            try:
                names = [entry.name for entry in self.path.iterdir()]
            except FileNotFoundError:
                return
        if File.RECORD in names:
            raise InputError(
                f"{self} already holds a run. Choose another --out or, if that run was "
                f"interrupted, continue it with: wardround resume {self}"
            )
        if any(name != File.LOCK and not name.endswith(PARTIAL) for name in names):
            raise InputError(f"{self} is not empty. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Holds the folder for this process. The system frees it if the process dies."""
        make_folder(self.path)
        try:
            lock = FileLock(self / File.LOCK, blocking=False).acquire()
        except Timeout:
            busy = f"Another process is working in {self}. Wait for it, or stop it."
            raise InputError(busy) from None
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise ReadOnlyError(f"{self} is read-only. Work on a copy of it.") from None
        with lock:
            yield

    def record(self) -> dict[str, Any]:
        """Reads run.json, the record of the run."""
        try:
            record: dict[str, Any] = json.loads((self / File.RECORD).read_text(encoding="utf-8"))
            version = record["format"]
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(
                f"{self} holds no run. Start one with: wardround run STUDY --out {self}"
            ) from None
        except (ValueError, TypeError, KeyError):
            damaged = f"{self / File.RECORD} is damaged. Run the study again elsewhere."
            raise InputError(damaged) from None
        check_format(version, self.path)
        return record

    def write_record(self, **facts: Any) -> None:
        write_text(self / File.RECORD, json.dumps({"format": FORMAT} | facts, indent=2) + "\n")

    def holding(self, form: Holds) -> list[Path]:
        """The files that have single patients' data in this form, `predict`'s among them."""
        own = [self / file for file in File if file.holds is form and self.has(file)]
        return own + [*map(Path, self.predicted())] * (form is Holds.ROWS)

    def predicted(self) -> list[str]:
        """The files that `predict` has written from this run."""
        path = self / File.PREDICTED
        return json.loads(path.read_text(encoding="utf-8")) if path.exists() else []

    def note_predicted(self, path: Path) -> None:
        with self.locked():
            write_text(self / File.PREDICTED, json.dumps(sorted({*self.predicted(), str(path)})))

    def within(self) -> list["RunFolder"]:
        """This folder and each one below it that holds a run or a comparison."""
        return [RunFolder(path.parent) for path in sorted(self.path.rglob(File.RECORD.value))]

    def version(self, stages: int) -> "RunFolder":
        """The folder of the model with so many stages."""
        return RunFolder(self.path / VERSIONS / str(stages))

    def versions(self) -> list["RunFolder"]:
        """The folders of the model's versions, oldest first. The last may be unfinished."""
        numbers = (int(x.name) for x in (self.path / VERSIONS).glob("*") if x.name.isdigit())
        return [version for version in map(self.version, sorted(numbers)) if version.begun]

    def _bytes(self, file: File) -> bytes | None:
        return (self / file).read_bytes() if self.has(file) else None

    def copy_to(self, target: "RunFolder") -> None:
        """Makes this model's files the target's. A copy that is cut short can be made again."""
        marks = File.REPORT, File.RECORD
        if all(target._bytes(x) == self._bytes(x) for x in marks):
            return
        target.path.mkdir(parents=True, exist_ok=True)
        for file in (file for file in File if file.versioned):
            if self.has(file):
                with replacing(target / file) as partial:
                    shutil.copyfile(self / file, partial)
            else:
                (target / file).unlink(missing_ok=True)
