"""Runs a scenario, from its folder's last checkpoint to the finished files."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from wardround.grading.tables import grading_tables, pair_rows
from wardround.progress import OnProgress
from wardround.results import storage
from wardround.results.cycles import best_rows, cycles_table, timing_notes
from wardround.results.forecasts import Forecasts
from wardround.results.incidents import incident_notes, state_tables
from wardround.results.model_file import save_ledger, save_model
from wardround.results.relevance import rank_inputs
from wardround.results.report import write_report
from wardround.results.tables import metrics_table, read_table, write_table
from wardround.scenario.contract import Scenario
from wardround.simulation.course import Course
from wardround.simulation.federated import train_federated
from wardround.simulation.offline import train_baseline, train_in_isolation

EARLIER_METRICS = "earlier-metrics.csv"
"""In an update: those of the stages before."""
FILES = ("metrics.csv", "predictions.csv", "features.csv", storage.MODEL, "report.html")


@dataclass(frozen=True)
class Outcome:
    """A finished run, with more detail than its files have."""

    metrics: pd.DataFrame
    predictions: pd.DataFrame
    features: pd.DataFrame
    traffic: int
    """Bytes that went to and from the sites."""
    size: int
    """The final model's weights."""
    notes: list[str]


def simulate(scenario: Scenario, folder: Path, title: str, progress: OnProgress) -> Outcome:
    """Trains whatever is left to train, and writes whatever is left to write."""
    course, arrangement = Course(scenario, folder, progress), scenario.study.arrangement()
    if course.state.stage <= scenario.stages:
        train = train_in_isolation if arrangement.isolates else train_federated
        (train_baseline if arrangement.baseline else train)(course)
    state = course.state
    forecasts = Forecasts.gather(scenario, state, course.kept)
    metrics = metrics_table(state.scores, list(scenario.site_keys), scenario.columns)
    earlier = [read_table(path)] if (path := folder / EARLIER_METRICS).exists() else []
    outcome = Outcome(
        pd.concat(
            [
                *earlier,
                metrics,
                *forecasts.by_horizon(),
                *best_rows(scenario, state),
                *pair_rows(scenario, state),
            ],
            ignore_index=True,
        ),
        forecasts.table(),
        rank_inputs(scenario, state),
        state.sent + state.received,
        len(state.weights),
        [*course.notes, *timing_notes(state), *incident_notes(state)],
    )
    if not all((folder / name).exists() for name in FILES):
        write_table(folder / "metrics.csv", outcome.metrics)
        write_table(
            folder / "predictions.csv", outcome.predictions.loc[:, :"reference"].iloc[:, :-1]
        )
        write_table(folder / "features.csv", outcome.features)
        if scenario.study.watched and state.cycles:
            write_table(folder / "cycles.csv", cycles_table(state))
        extras = grading_tables(scenario, state) | state_tables(state)
        for name, table in extras.items():
            write_table(folder / f"{name}.csv", table)
        save_ledger(folder, scenario.ledger)
        save_model(folder, scenario, state)
        tables = outcome.metrics, outcome.predictions, outcome.features
        write_report(folder / "report.html", title, scenario, state, *tables, extras)
    (folder / storage.SPARE).unlink(missing_ok=True)
    return outcome
