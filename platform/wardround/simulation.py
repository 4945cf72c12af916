"""Runs a scenario on an engine, from its folder's last checkpoint to the finished files."""

import time
from collections.abc import Callable
from pathlib import Path

from wardround.engines import start_engine
from wardround.protocol import Context, RecordDict
from wardround.results import storage
from wardround.results.forecasts import Forecasts
from wardround.results.report import write_report
from wardround.results.tables import metrics_table, write_table
from wardround.scenario.contract import Scenario
from wardround.server.app import Plan, server_app
from wardround.server.state import State
from wardround.site.host import SiteState
from wardround.site.workspace import Holding

OnProgress = Callable[[int, int, float | None], None]
"""Hears of the stage in hand, its finished rounds, and the last round's loss."""


def simulate(scenario: Scenario, folder: Path, title: str, progress: OnProgress) -> None:
    """Trains whatever is left to train, and writes the results."""
    state = State.blank(scenario.columns, len(scenario.study.method()))
    sites: dict[int, SiteState] = {}
    if (folder / storage.CHECKPOINT).exists():
        state, sites = storage.load_checkpoint(folder)
    if state.stage <= scenario.stages:
        sites = _train(scenario, folder, state, sites, progress)
    metrics = metrics_table(state.scores, list(scenario.site_keys), scenario.columns)
    predictions = Forecasts.gather(scenario, state, sites).table()
    write_table(folder / "metrics.csv", metrics)
    write_table(folder / "predictions.csv", predictions.loc[:, :"reference"].iloc[:, :-1])
    storage.save_model(folder, scenario, state)
    write_report(folder / "report.html", title, scenario, state, metrics, predictions)


def _train(
    scenario: Scenario,
    folder: Path,
    state: State,
    sites: dict[int, SiteState],
    progress: OnProgress,
) -> dict[int, SiteState]:
    study = scenario.study
    holding = Holding(
        study, scenario.columns, scenario.codebook, dict(enumerate(scenario.sites, 1))
    )
    plan = Plan(study, scenario.columns, list(scenario.site_keys), scenario.stages)
    with start_engine(holding, sites) as grid:
        saved = time.monotonic()

        def watch(state: State) -> None:
            nonlocal saved, sites
            progress(state.stage, state.round, state.curve[-1]["loss"] if state.curve else None)
            if not state.round or time.monotonic() - saved >= study.engine.checkpoint_seconds:
                sites = grid.site_states()
                if not state.round and state.layout and scenario.columns.kind != "score":
                    exact = Forecasts.gather(scenario, state, sites).scores()
                    state.scores[state.stage - 1] = exact
                storage.save_checkpoint(folder, state, sites)
                saved = time.monotonic()

        server_app(plan, state, watch)(grid, Context(0, 0, {}, RecordDict(), {}))
    return sites
