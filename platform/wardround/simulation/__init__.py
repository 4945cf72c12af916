"""Runs a scenario, from its folder's last checkpoint to the finished files."""

from pathlib import Path

from wardround.progress import OnProgress
from wardround.results.forecasts import Forecasts
from wardround.results.outcome import Outcome
from wardround.results.tables import read_table
from wardround.scenario.contract import Scenario
from wardround.simulation.course import Course
from wardround.simulation.federated import train_federated
from wardround.simulation.offline import train_baseline, train_in_isolation

__all__ = ["EARLIER_METRICS", "Outcome", "simulate"]

EARLIER_METRICS = "earlier-metrics.csv"
"""In an update: those of the stages before."""


def simulate(scenario: Scenario, folder: Path, title: str, progress: OnProgress) -> Outcome:
    """Trains whatever is left to train, and writes whatever is left to write."""
    course, arrangement = Course(scenario, folder, progress), scenario.study.arrangement()
    if course.state.stage <= scenario.stages:
        train = train_in_isolation if arrangement.isolates else train_federated
        (train_baseline if arrangement.baseline else train)(course)
    forecasts = Forecasts.gather(scenario, course.state.encoding, course.kept)
    earlier = [read_table(path)] if (path := folder / EARLIER_METRICS).exists() else []
    outcome = Outcome.of(scenario, course.state, forecasts, earlier, course.notes)
    outcome.write(folder, title, scenario, course.state)
    return outcome
