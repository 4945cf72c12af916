"""`wardround update`: one more stage, on a batch that arrived later.

Each model has a whole run folder under `versions/`, named by its last stage. The folder itself
shows the newest. A step that is cut short leaves the model before it, and can be taken again.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from wardround import runs
from wardround.errors import InputError
from wardround.examples.scenario import build_scenario
from wardround.federation.server.evaluation import remember_calibration
from wardround.runs import folder as folders
from wardround.runs.folder import storage
from wardround.runs.folder.model_file import load_model
from wardround.runs.new_table import later_study, one_run
from wardround.runs.predict import WRITTEN
from wardround.runs.results.tables import read_table, write_table
from wardround.runs.simulation import EARLIER_METRICS
from wardround.study import Study, study_text

VERSIONS = "versions"


def versions(folder: Path) -> list[Path]:
    """Oldest first; the last may be unfinished."""
    found = (
        x for x in (folder / VERSIONS).glob("[0-9]*") if x.name.isdigit() and folders.holds_run(x)
    )
    return sorted(found, key=lambda path: int(path.name))


def update(
    folder: Path, table: Any, keys: Mapping[str, Any], progress: bool
) -> tuple[Study, list[str]]:
    """In a folder that the caller has locked. Returns the study and the notes."""
    if finished := [x for x in versions(folder) if (x / "report.html").exists()]:
        publish(finished[-1], folder)
    record = one_run(folder)
    study = later_study(record, table, keys)
    _require_updatable(study)
    stages = len(load_model(folder, study)[1].stage_names)
    if not (before := folder / VERSIONS / str(stages)).exists():
        partial = before.with_name(f".{before.name}{folders.PARTIAL}")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        publish(folder, partial)
        partial.rename(before)
    found = train_after(before, study, progress)
    publish(before.with_name(str(stages + 1)), folder)
    return found


def train_after(
    before: Path,
    study: Study,
    progress: bool,
    home: Path | None = None,
    only: pd.DataFrame | None = None,
) -> tuple[Study, list[str]]:
    """Makes, or finishes, the version that follows `before`."""
    known, record = load_model(before, study)[1], folders.read_record(before)
    scenario, home = (
        build_scenario(study, known, only),
        home or before.with_name(str(len(known.stage_names) + 1)),
    )
    if folders.holds_run(home) and folders.read_record(home)["data"] != scenario.fingerprint:
        shutil.rmtree(home)  # An unfinished update, on a batch that has since been changed.
    if not folders.holds_run(home):
        home.mkdir(exist_ok=True)
        state, kept = storage.load_checkpoint(before)
        state.scores, state.ordered, state.seconds = {}, [], 0.0
        remember_calibration(state.intervals)
        nodes, old = list(scenario.site_keys.values()), list(known.sites.values())
        storage.save_checkpoint(
            home, state, {nodes.index(old[n - 1]) + 1: x for n, x in kept.items()}
        )
        if len(metrics := read_table(before / "metrics.csv")):
            write_table(home / EARLIER_METRICS, metrics)
        facts = {
            "data": scenario.fingerprint,
            "study": study_text(scenario.study),
            "after": len(known.stage_names),
        }
        folders.write_record(home, **{k: v for k, v in record.items() if k != "format"} | facts)
    outcome = runs.carry_on(scenario, home, progress)
    return scenario.study, [*scenario.notes, *outcome.notes]


def publish(source: Path, target: Path) -> None:
    """Makes a run's files the target's, with the record last."""
    names = {x.name for x in source.iterdir() if x.is_file() and x.name[0] != "."} - {WRITTEN}
    if folders.holds_run(target) and all(
        (target / x).exists() and (target / x).read_bytes() == (source / x).read_bytes()
        for x in (folders.RECORD, "report.html")
    ):
        return
    for name in sorted(names, key=lambda name: name == folders.RECORD):
        with folders.replacing(target / name) as partial:
            shutil.copyfile(source / name, partial)
    for name in {"cycles.csv", "rankings.csv", "agreement.csv", "logged.csv"} - names:
        (target / name).unlink(missing_ok=True)


def _require_updatable(study: Study) -> None:
    arrangement = study.arrangement()
    if arrangement.pools or arrangement.retrains:
        raise InputError("This run's method trains on all rows at once. Run it anew with them all.")
    if arrangement.remembers and (study.pictures() or study.architecture().longitudinal):
        raise InputError(
            "This run's memory points to old images or histories. Run it anew with them all."
        )
    require_real_labels(study)


def require_real_labels(study: Study) -> None:
    if study.graders or (study.labels and (study.labels.items or study.labels.count)):
        raise InputError("This run is an experiment on simulated or sampled labels. Run it anew.")
