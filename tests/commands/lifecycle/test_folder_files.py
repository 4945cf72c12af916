"""Which files the commands write into a run's folder, and which they leave alone."""

import errno
import os
from dataclasses import dataclass

import filelock
import pytest

import wardround
from helpers import contents, graded_items, judgments, visits, write_study
from wardround import InputError
from wardround.runs.folder import File

TABLE = visits()
LATER = visits(30, 1).assign(id=lambda rows: "new" + rows["id"])
SHORT = {"training": {"rounds": 1}, "stream": {"stages": 2}}


@dataclass(frozen=True)
class Logger(wardround.Strategy):
    def stop(self, server):
        server.log("round", server.round)
        return False


def names(folder):
    return {path.name for path in folder.rglob("*") if path.is_file()}


def test_the_list_of_files_is_what_the_commands_write(run, tmp_path):
    sections = {"model": "progressive", "strategies": ["test_folder_files:Logger"], "privacy": {}}
    folder = run(TABLE, **SHORT, **sections, faults={"repeated": 0.9}).folder
    found = names(folder)
    wardround.predict(folder, TABLE, tmp_path / "forecasts.csv")
    wardround.update(folder, LATER)
    found |= names(folder)

    items = graded_items()
    data = {"patient": None, "time": None, "item": "item", "features": ["x*"], "split": "split"}
    data |= {"targets": ["grade"], "kind": "grade", "comparisons": judgments(items)}
    found |= names(run(items, data).folder)

    study = write_study(tmp_path, TABLE, **SHORT, engine={"workers": 1})
    compared = wardround.compare(study, "default,site-only,ridge", 1, tmp_path / "all").folder
    found = found.union(*map(names, compared.glob("*/seed-*")))
    assert found == {*File} - {File.SPARE}  # That one is gone once a run has finished.


def test_an_update_neither_copies_nor_deletes_the_users_own_files(run):
    folder = run(TABLE, **SHORT).folder
    (folder / "notes.txt").write_text("before")
    wardround.update(folder, LATER)
    (folder / "figure.svg").write_text("between")
    wardround.update(folder, LATER.assign(id="very " + LATER["id"], age=LATER["age"] + 1))
    assert {path.name for path in (folder / "versions").iterdir()} == {"2", "3", "4"}
    assert not names(folder / "versions") & {"notes.txt", "figure.svg"}
    assert [*contents(folder, ["notes.txt", "figure.svg"]).values()] == [b"before", b"between"]


def test_a_read_only_run_predicts_with_a_note_and_refuses_an_update(run, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    folder = run(TABLE, **SHORT).folder
    expected, before = wardround.predict(folder, TABLE), contents(folder, names(folder))
    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)  # Permissions would not bind root.
    found = wardround.predict(folder, TABLE, out := tmp_path / "forecasts.csv")
    assert found.equals(expected) and len(out.read_text().splitlines()) == 1 + len(expected)
    assert f"{folder} is read-only, so a purge will not find {out}." in found.attrs["notes"]
    with pytest.raises(InputError, match="read-only"):
        wardround.update(folder, LATER)
    assert contents(folder, names(folder)) == before
