"""The commands, as functions. Each loads only the libraries that it needs."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wardround.errors import InputError
from wardround.results import folder as folders
from wardround.study import Study
from wardround.study.files import StudyLike, load_study, study_name, study_text

if TYPE_CHECKING:
    import pandas as pd

    from wardround.results.result import Result
    from wardround.scenario.contract import Scenario

PathLike = str | os.PathLike[str]


def run(
    study: StudyLike,
    out: PathLike | None = None,
    *,
    table: pd.DataFrame | PathLike | None = None,
    seed: int | None = None,
    engine: str | None = None,
    set: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Result:
    """Runs a study, given as a `Study`, a file or a built-in name, and writes its run folder.

    `out` must be new or empty; the default is a new folder in `runs/`. `table`, `seed` and `engine`
    replace the study's, and `set` any other dotted keys. Progress shows on a terminal only.
    Raises `InputError` for anything that the user can fix.
    """
    chosen = _load(study, set, table, seed, engine)
    if out is not None:
        folders.require_free(Path(out))
    scenario, name = _scenario(chosen), study_name(study)
    folder = folders.fresh_folder(name) if out is None else Path(out)
    with folders.locked(folder):
        folders.require_free(folder)
        text = study_text(scenario.study)
        folders.write_record(folder, name=name, data=scenario.fingerprint, study=text)
        folders.write_text(folder / "study.toml", text)
        try:
            return _finish(scenario, folder, name, progress)
        except InputError:
            if not any(folder.glob("*.safetensors")):  # Nothing was learned, so free the folder.
                for file in "study.toml", folders.RECORD:
                    (folder / file).unlink()
            raise


def resume(
    folder: PathLike, *, table: pd.DataFrame | PathLike | None = None, progress: bool = True
) -> Result:
    """Carries a run on from its last checkpoint, to the bytes that it would have had unbroken.

    A run that began from a DataFrame, or whose file has moved, needs its `table` again.
    """
    path = Path(folder)
    record = folders.read_record(path)
    with folders.locked(path):
        if not (path / "study.toml").exists():
            folders.write_text(path / "study.toml", record["study"])
        study = _load(path / "study.toml", None, table)
        if _settled(study) != _settled(Study(**tomllib.loads(record["study"]))):
            raise InputError(
                f"{path / 'study.toml'} was edited since the run began. Undo that, or start a "
                f"new run with: wardround run {path / 'study.toml'}"
            )
        if study.data.table is None:
            raise InputError(f"{path} began from a DataFrame. In Python, resume it with table=...")
        scenario = _scenario(study)
        if scenario.fingerprint != record["data"]:
            raise InputError(
                f"The table of {path} has changed since the run began. Restore it, or run anew."
            )
        return _finish(scenario, path, record["name"], progress)


def check(
    study: StudyLike,
    *,
    table: pd.DataFrame | PathLike | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
) -> Scenario:
    """Validates a study and its data, and trains nothing.

    The result has `counts` by site and stage, `notes`, and each site's Avalanche `benchmark`.
    """
    return _scenario(_load(study, set, table, seed))


def _load(
    study: StudyLike,
    keys: Mapping[str, Any] | None,
    table: Any,
    seed: int | None = None,
    engine: str | None = None,
) -> Study:
    given = {"data.table": table, "seed": seed, "engine.name": engine}
    return load_study(study, {**(keys or {})} | {k: v for k, v in given.items() if v is not None})


def _settled(study: Study) -> dict[str, Any]:
    """What may not change while a run is under way: all but where the table and the sites are."""
    return study.model_dump(exclude={"data": {"table"}, "engine": True})


def _scenario(study: Study) -> Scenario:
    from wardround.scenario.contract import build_scenario

    return build_scenario(study)


def _finish(scenario: Scenario, folder: Path, name: str, progress: bool) -> Result:
    from wardround.progress import progress_bars
    from wardround.results.result import Result

    with progress_bars(scenario.stages, scenario.study.training.rounds, progress) as report:
        from wardround.simulation import simulate

        simulate(scenario, folder, name, report)
    return Result(folder.absolute(), scenario.study, scenario.notes)
