"""The commands, as functions. Each loads only the libraries that it needs."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wardround import disk, runs
from wardround.errors import InputError
from wardround.runs.folder import File, RunFolder
from wardround.runs.requirements import require_runnable
from wardround.study import Study
from wardround.study.files import StudyLike, load_study, study_name

if TYPE_CHECKING:
    import pandas as pd

    from wardround.analysis.comparison.naming import Methods
    from wardround.analysis.comparison.result import Comparison
    from wardround.analysis.grading.page import Page
    from wardround.data.scenario import Scenario
    from wardround.data.source import DataSource
    from wardround.runs.evaluation.result import Evaluation
    from wardround.runs.purge import Purged
    from wardround.runs.result import Result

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
    chosen = _load(study, set, {"data.table": table, "seed": seed, "engine.name": engine})
    if folder := None if out is None else RunFolder(Path(out)):
        folder.require_free()
    require_runnable(chosen)
    scenario, name = _scenario(chosen), study_name(study)
    with (folder := folder or RunFolder.fresh(name)).locked():
        notes = runs.start(scenario, folder, name, progress, folder.path).notes
    return _result(folder, scenario.study, [*scenario.notes, *notes])


def compare(
    study: StudyLike,
    methods: Methods | None = None,
    seeds: int | None = None,
    out: PathLike | None = None,
    *,
    table: pd.DataFrame | PathLike | None = None,
    seed: int | None = None,
    engine: str | None = None,
    set: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Comparison:
    """Runs each method on the same `seeds` splits, from the study's seed on, and compares them.

    A method is an arm of the study, or strategies and baselines joined by `+`; or an instance of
    a strategy, or a list of instances and names. `methods` lists them, or is a dict that names
    them. An `out` that holds a comparison of the same study keeps its finished runs. Other
    arguments are as for `run`.
    """
    given = {"data.table": table, "seed": seed, "engine.name": engine, "compare.seeds": seeds}
    from wardround.analysis.comparison import run_comparison
    from wardround.analysis.comparison.naming import with_methods

    chosen = with_methods(
        lambda names: _load(study, set, given | {"compare.methods": names}), methods
    )
    folder = None if out is None else RunFolder(Path(out))
    return run_comparison(chosen, study_name(study), folder, progress)


def resume(
    folder: PathLike,
    *,
    table: pd.DataFrame | PathLike | None = None,
    grades: pd.DataFrame | PathLike | None = None,
    comparisons: pd.DataFrame | PathLike | None = None,
    progress: bool = True,
) -> Result | Comparison:
    """Resumes a run or a comparison, to the results that it would have had uninterrupted.

    One that began from a DataFrame, or whose file has moved, needs its `table` or labels again.
    """
    path = RunFolder(Path(folder))
    record, file = path.record(), path / File.STUDY
    if "token" in record:
        raise InputError(f"{path} is of a run at real sites. Start its app again to resume it.")
    if "comparison" not in record and ("purged" in record or path.versions()):
        return _resume_update(path, table, progress)
    given = {"data.table": table, "data.grades": grades, "data.comparisons": comparisons}
    recorded = runs.recorded_study(record)
    if recorded.data.source and "path" in recorded.data.source.options:
        # In study.toml a relative one would be taken to lie in the run's folder.
        given["data.source.path"] = recorded.data.source.options["path"]
    study = _load(file if file.exists() else recorded, None, given)
    study = runs.as_recorded(study, record)
    if study.data.table is None and not (study.data.store or study.data.provider()):
        raise InputError(f"{path} began from a DataFrame. In Python, resume it with table=...")
    if record.get("comparison"):
        from wardround.analysis.comparison import run_comparison

        return run_comparison(study, record["name"], path, progress)
    require_runnable(study)
    with path.locked():
        scenario = _scenario(study)
        notes = runs.carry_on(scenario, path, progress, path.path).notes
    return _result(path, scenario.study, [*scenario.notes, *notes])


def check(
    study: StudyLike,
    *,
    table: pd.DataFrame | PathLike | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
) -> Scenario:
    """Validates a study and its data, and trains nothing.

    The result has `counts` by site and stage, `notes`, `findings`, and each site's `benchmark`.
    """
    chosen = _load(study, set, {"data.table": table, "seed": seed})
    from wardround.data.source import checked_scenario

    require_runnable(chosen)
    scenario = checked_scenario(chosen)
    if chosen.report and chosen.report.metrics:
        from wardround.runs.simulation.run import try_own_metrics

        try_own_metrics(scenario)
    return scenario


def init(table: PathLike, out: PathLike | None = None) -> Path:
    """Drafts a commented study from a table's columns. The default is TABLE.toml, here."""
    path = Path(table).expanduser().absolute()
    stem = re.sub(r"[*?]", "", path.name).partition(".")[0] or "study"
    names = (Path(f"{stem}{f'-{n}' * (n > 1)}.toml") for n in itertools.count(1))
    file = next(name for name in names if not name.exists()) if out is None else Path(out)
    if file.exists() or not (home := file.absolute().parent).is_dir():
        raise InputError(f"{file} exists already, or its folder does not. Choose another --out.")
    shown = path.relative_to(home) if path.is_relative_to(home) else path
    disk.write_text(file, _source().draft(path, shown.as_posix()))
    return file


def update(
    folder: PathLike,
    table: pd.DataFrame | PathLike,
    *,
    set: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Result:
    """Trains a finished run for one more stage, on the new examples of `table`.

    The earlier model stays under `versions/`. `set` may change how files are read.
    """
    (path := RunFolder(Path(folder))).record()
    from wardround.runs import update

    with path.locked():
        return _result(path, *update.update(path, table, set or {}, progress))


def predict(
    folder: PathLike,
    table: pd.DataFrame | PathLike,
    out: PathLike | None = None,
    *,
    ahead: float | Sequence[float] = (),
    set: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Predicts with a run's model for each row or, if it forecasts, from each last visit.

    `ahead` is in the table's unit, or in days; the default is the typical gap. If `table` is the
    study's store, they are also added to its form `predictions`.
    """
    from wardround.runs import predict

    file = Path(out) if out else None
    return predict.predict(RunFolder(Path(folder)), table, file, ahead, set or {})


def evaluate(
    folder: PathLike,
    table: pd.DataFrame | PathLike,
    out: PathLike,
    *,
    set: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Scores a run's model on an external table, every row of which counts as a test row.

    `out` must be new or empty. The model and the run's results stay as they are.
    """
    from wardround.runs import evaluation

    return evaluation.evaluate(RunFolder(Path(folder)), table, RunFolder(Path(out)), set or {})


def purge(
    folder: PathLike,
    patient: str,
    *,
    site: str | None = None,
    retrain: bool = False,
    progress: bool = True,
) -> Purged:
    """Removes a patient from a run's files, its store, the image cache and saved predictions.

    The result lists the models that learned from them. `retrain` makes those anew without them.
    """
    (path := RunFolder(Path(folder))).record()
    from wardround.runs import purge

    with path.locked():
        return purge.purge(path, str(patient), site, retrain, progress)


def store(
    study: StudyLike,
    form: str,
    table: pd.DataFrame | PathLike,
    *,
    set: Mapping[str, Any] | None = None,
) -> int:
    """Adds a table's rows to a form in the study's store, and returns how many there were."""
    source = Path(table) if isinstance(table, str | os.PathLike) else table
    return _source().add_rows(_load(study, set, {}), form, source)


def grade(
    study: StudyLike,
    out: PathLike = "grade.html",
    *,
    classes: bool = False,
    count: int = 200,
    site: str | None = None,
    run: PathLike | None = None,
    table: pd.DataFrame | PathLike | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
) -> Page:
    """Writes a page on which a grader compares `count` pairs or, with `classes`, grades items.

    Pairs are of training items at one `site`: random ones or, given a finished `run`, those from
    which its model would learn most.
    """
    chosen = _load(study, set, {"data.table": table, "seed": seed})
    from wardround.analysis.grading.page import write_grading_page

    folder = RunFolder(Path(run)) if run else None
    return write_grading_page(chosen, Path(out), classes, count, site, folder)


def export(
    study: StudyLike,
    out: PathLike | None = None,
    *,
    sites: Sequence[str] | str = (),
    table: pd.DataFrame | PathLike | None = None,
    seed: int | None = None,
    set: Mapping[str, Any] | None = None,
) -> Path:
    """Writes the study as a Flower app for real sites, by default in STUDY-app. It holds no rows.

    The table settles the columns and the stages. If it is only one site's, name all `sites`.
    """
    chosen = _load(study, set, {"data.table": table, "seed": seed})
    RunFolder(folder := Path(out or f"{study_name(study)}-app")).require_free()
    from wardround.deployment.exporting import require_exportable, write_app

    require_exportable(chosen)
    names = sites.split(",") if isinstance(sites, str) else sites
    write_app(_scenario(chosen), study_name(study), names, folder)
    return folder


def new(kind: str, name: str, out: PathLike | None = None) -> Path:
    """Writes a package for a `strategy` of this name, with a test, in a new folder."""
    if kind != "strategy":
        raise InputError(f"There is no template for '{kind}'. Write: wardround new strategy NAME")
    from wardround.plugins.scaffold import new_strategy

    return new_strategy(name, Path(name if out is None else out))


def _resume_update(
    path: RunFolder, table: pd.DataFrame | PathLike | None, progress: bool
) -> Result:
    """Resumes after an update or a purge. Only an update that was cut short is left to do."""
    from wardround.runs.update import train_after

    with path.locked():
        *earlier, last = path.versions() or [path]
        study, notes = runs.recorded_study(last.record()), list[str]()
        if not last.finished:
            study = _load(study, None, {"data.table": table})
            study, notes = train_after(earlier[-1], last, study, progress, logs=path.path)
        last.copy_to(path)
    return _result(path, study, notes)


def _load(study: StudyLike, keys: Mapping[str, Any] | None, given: Mapping[str, Any]) -> Study:
    return load_study(study, {**(keys or {})} | {k: v for k, v in given.items() if v is not None})


def _scenario(study: Study) -> Scenario:
    from wardround.data.source import build_scenario

    return build_scenario(study)


def _source() -> DataSource:
    from wardround.data.source import data_source

    return data_source()


def _result(folder: RunFolder, study: Study, notes: Sequence[str]) -> Result:
    from wardround.runs.result import Result

    return Result(folder.path.absolute(), study, tuple(notes))
