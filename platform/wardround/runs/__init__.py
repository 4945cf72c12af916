"""Starting a run in a folder, and picking one up again."""

from __future__ import annotations

import shutil
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wardround import disk
from wardround.errors import InputError
from wardround.runs.folder import File, RunFolder
from wardround.runs.progress import progress_bars
from wardround.study import Study, study_text
from wardround.study.files import FRAMES
from wardround.study.plugin_files import script_digests
from wardround.study.report_keys import LOGS, Report

if TYPE_CHECKING:
    from wardround.data.scenario import Scenario
    from wardround.runs.results.writing import Results


def start(
    scenario: Scenario,
    folder: RunFolder,
    name: str,
    progress: bool,
    logs: Path | None = None,
    trial: bool = False,
) -> Results:
    """Begins a run in a folder that the caller has locked. See `carry_on`."""
    folder.require_free()
    text, code = study_text(scenario.study), script_digests(scenario.study)
    more = {"code": code} if code else {}
    folder.write_record(name=name, data=scenario.fingerprint, study=text, **more)
    try:
        return carry_on(scenario, folder, progress, logs, trial)
    except InputError:
        learned = folder.has(File.CHECKPOINT) or folder.has(File.MODEL)
        if not learned:  # Frees the folder.
            for file in File.STUDY, File.RECORD:
                (folder / file).unlink(missing_ok=True)
            for log in LOGS:
                shutil.rmtree(folder.path / log, ignore_errors=True)
        raise


def carry_on(
    scenario: Scenario,
    folder: RunFolder,
    progress: bool,
    logs: Path | None = None,
    trial: bool = False,
) -> Results:
    """Finishes the run in a locked folder, if it is this scenario's.

    `logs` is the folder that the user named, for the study's logs; without it there are none. A
    `trial` of tuning gets no effects.
    """
    record = folder.record()
    if settled(scenario.study) != settled(recorded_study(record)):
        raise InputError(
            f"{folder} holds a run of another study, or its study.toml was edited. "
            "Undo the change, or choose another --out."
        )
    if scenario.fingerprint != record["data"]:
        raise InputError(
            f"The table of {folder} has changed since the run began, or its images or labels have. "
            "Restore them, or run anew."
        )
    require_same_code(scenario.study, folder)
    if not (folder / File.STUDY).exists():
        disk.write_text(folder / File.STUDY, record["study"])
    with progress_bars(scenario.stages, scenario.study.training.rounds, progress) as report:
        from wardround.runs.simulation import simulate

        return simulate(scenario, folder, report, logs, trial)


def require_same_code(study: Study, folder: RunFolder) -> None:
    """Refuses to go on with a run whose class or function has been defined again, differently."""
    then = folder.record().get("code", {})
    for name, now in script_digests(study).items() if then else ():
        if then.get(name, now) != now:
            raise InputError(
                f"The code of '{name}' has changed since the run in {folder} began. "
                "Undo the change, or choose another --out."
            )


def recorded_study(record: dict[str, Any]) -> Study:
    return as_recorded(Study(**tomllib.loads(record["study"])), record)


def as_recorded(study: Study, record: dict[str, Any]) -> Study:
    """Gives a study of format 1 the values that it had for keys that came later."""
    if record["format"] > 1:
        return study
    study = study.changed(scaling=study.scaling.changed(intensities=False))
    if study.task.predict not in (None, "next-visit"):
        return study
    return study.changed(task=study.task.changed(trajectories=False))


def settled(study: Study) -> dict[str, Any]:
    """The study's keys that determine a run's results."""
    free = dict.fromkeys(("plugins", "engine", "arms", "compare"), True)
    keys = study.model_dump(exclude=FRAMES | free | {"report": set(LOGS)})
    logs = any(getattr(study.report, name, None) is not None for name in LOGS)
    if logs and keys["report"] == Report().model_dump():
        del keys["report"]
    return keys
