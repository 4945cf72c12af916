"""Starting a run in a folder, and picking one up again."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wardround.errors import InputError
from wardround.runs import folder as folders
from wardround.runs.progress import progress_bars
from wardround.study import Study, study_text
from wardround.study.files import FRAMES

if TYPE_CHECKING:
    from wardround.examples.scenario import Scenario
    from wardround.runs.simulation import Outcome


def start(scenario: Scenario, folder: Path, name: str, progress: bool) -> Outcome:
    """In a folder that the caller has locked."""
    folders.require_free(folder)
    text = study_text(scenario.study)
    folders.write_record(folder, name=name, data=scenario.fingerprint, study=text)
    try:
        return carry_on(scenario, folder, progress)
    except InputError:
        if not any(folder.glob("*.safetensors")):  # Nothing was learned, so free the folder.
            for file in "study.toml", folders.RECORD:
                (folder / file).unlink()
        raise


def carry_on(scenario: Scenario, folder: Path, progress: bool) -> Outcome:
    """In a locked folder that holds a run. Refuses if that is not this scenario's."""
    record = folders.read_record(folder)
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
    if not (folder / "study.toml").exists():
        folders.write_text(folder / "study.toml", record["study"])
    with progress_bars(scenario.stages, scenario.study.training.rounds, progress) as report:
        from wardround.runs.simulation import simulate

        return simulate(scenario, folder, record["name"], report)


def recorded_study(record: dict[str, Any]) -> Study:
    return Study(**tomllib.loads(record["study"]))


def settled(study: Study) -> dict[str, Any]:
    """What determines a run's results, apart from the table's contents."""
    return study.model_dump(
        exclude=FRAMES | dict.fromkeys(("plugins", "engine", "arms", "compare"), True)
    )
