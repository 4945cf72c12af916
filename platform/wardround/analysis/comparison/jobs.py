"""Does one run of a comparison, or picks it up, and returns what the analysis needs."""

import json
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from wardround import runs
from wardround.analysis.comparison.plan import Job
from wardround.errors import DivergedError, InputError
from wardround.examples.scenario import Scenario, build_scenario
from wardround.runs import folder as folders

MOST_FEATURES = 2000
COST = "cost.json"
"""The last file of a run to be written."""


@dataclass(frozen=True)
class Finished:
    """A run, as the comparison sees it."""

    error: float
    """On validation patients; what tuning minimises. Infinite for a trial that diverged."""
    metrics: pd.DataFrame
    """On test patients."""
    predictions: pd.DataFrame
    features: pd.DataFrame
    survivors: int
    seconds: float
    traffic: int
    labels: tuple[str, ...] = ()
    model: Mapping[str, float] = field(default_factory=dict)
    """Its `weights` and, where it has them, `bapc` and `max_accuracy`."""


def scenario_of(job: Job) -> Scenario:
    job.study.architecture()  # Loads its plug-ins in a worker.
    try:
        return build_scenario(job.study)
    except InputError as error:
        raise _named(job, error) from None


def _named(job: Job, error: InputError) -> InputError:
    return InputError(f"Method '{job.method}', seed {job.study.seed}: {error}")


def execute_away(job: Job, scenario: Scenario) -> tuple[Finished, dict[str, bytes]]:
    """On a machine without the table or the comparison's folder. Returns the run's files too."""
    job.study.architecture()
    with tempfile.TemporaryDirectory(prefix="wardround") as root:
        finished = execute(job, Path(root), scenario)
        return finished, {x.name: x.read_bytes() for x in Path(root, job.folder).glob("[!.]*")}


def execute(job: Job, root: Path, scenario: Scenario | None = None) -> Finished:
    folder, began = root / job.folder, time.perf_counter()
    scenario = scenario or scenario_of(job)
    try:
        if job.trial and not scenario.counts["validation"].any():
            raise InputError("Tuning needs validation patients. Raise split.validation.")
        with folders.locked(folder):
            if (folder / folders.RECORD).exists():
                outcome = runs.carry_on(scenario, folder, False)
            else:
                outcome = runs.start(
                    scenario, folder, f"{job.method}, seed {job.study.seed}", False
                )
            if not (cost := folder / COST).exists():
                spent = {"seconds": time.perf_counter() - began, "bytes": outcome.traffic}
                folders.write_text(cost, json.dumps(spent))
    except InputError as error:
        if job.trial and isinstance(error, DivergedError):
            return Finished(np.inf, pd.DataFrame(), pd.DataFrame(), pd.DataFrame(), 0, 0, 0)
        raise _named(job, error) from None
    metrics, shown = outcome.metrics, slice(0 if job.trial else None)
    best = metrics[metrics["metric"].isin(["bapc", "max_accuracy"])]
    return Finished(
        _validation_error(metrics, scenario.columns.reference),
        metrics[metrics["split"] == "test"][shown],
        outcome.predictions[shown],
        outcome.features.head(MOST_FEATURES)[shown],
        len(outcome.features),
        json.loads(cost.read_text(encoding="utf-8"))["seconds"],
        outcome.traffic,
        scenario.codebook.labels,
        {"weights": outcome.size} | dict(zip(best["metric"], best["value"], strict=True)),
    )


def _validation_error(metrics: pd.DataFrame, reference: str) -> float:
    """The mean over targets of the Brier score, or of the RMSE as a share of the reference's."""
    rows = metrics.query(
        "split == 'validation' and site == 'all' and eval_stage == 'all' and stage == stage.max()"
    )
    values = rows.pivot(index="target", columns="metric", values="value")
    if "rmse" in values:
        return float((values["rmse"] / values[f"{reference}_rmse"].replace(0, 1)).mean())
    return float(values["brier"].mean()) if "brier" in values else np.inf
