"""Runs a scenario, from its folder's last checkpoint to the finished files."""

from pathlib import Path

from wardround.examples.scenario import Scenario
from wardround.runs.progress import OnProgress
from wardround.runs.results.forecasts import Forecasts
from wardround.runs.results.tables import read_table
from wardround.runs.results.writing import Outcome
from wardround.runs.simulation.federated import train_federated
from wardround.runs.simulation.run import Run
from wardround.runs.simulation.unfederated import train_baseline, train_in_isolation

__all__ = ["EARLIER_METRICS", "Outcome", "simulate"]

EARLIER_METRICS = "earlier-metrics.csv"
"""In an update: those of the stages before."""


def simulate(scenario: Scenario, folder: Path, title: str, progress: OnProgress) -> Outcome:
    """Trains whatever is left to train, and writes whatever is left to write."""
    run, arrangement = Run(scenario, folder, progress), scenario.study.arrangement()
    if run.state.stage <= scenario.stages:
        train = train_in_isolation if arrangement.isolates else train_federated
        (train_baseline if arrangement.baseline else train)(run)
    forecasts = Forecasts.gather(scenario, run.state.encoding, run.kept)
    earlier = [read_table(path)] if (path := folder / EARLIER_METRICS).exists() else []
    outcome = Outcome.of(scenario, run.state, forecasts, earlier, run.notes)
    outcome.write(folder, title, scenario, run.state)
    return outcome
