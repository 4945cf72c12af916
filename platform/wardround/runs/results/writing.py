"""A finished run's tables, and the files that are written from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from wardround.examples.scenario import Scenario
from wardround.federation.server.state import State
from wardround.report import write_report
from wardround.runs.folder import storage
from wardround.runs.folder.model_file import save_ledger, save_model
from wardround.runs.results.cycles import best_rows, cycles_table
from wardround.runs.results.features import rank_inputs
from wardround.runs.results.forecasts import Forecasts, write_predictions
from wardround.runs.results.grading import grading_tables, pair_rows
from wardround.runs.results.incidents import run_notes, state_tables
from wardround.runs.results.tables import metrics_table, write_table

FILES = ("metrics.csv", "predictions.csv", "features.csv", storage.MODEL, "report.html")


@dataclass(frozen=True)
class Outcome:
    """It has more detail than the files. Without examples, it has no predictions or features."""

    metrics: pd.DataFrame
    predictions: pd.DataFrame
    features: pd.DataFrame
    traffic: int
    """Bytes that went to and from the sites."""
    size: int
    """The final model's weights."""
    notes: list[str]

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        state: State,
        forecasts: Forecasts | None,
        earlier: Sequence[pd.DataFrame],
        notes: Sequence[str],
    ) -> "Outcome":
        metrics = [
            *earlier,
            metrics_table(state.scores, list(scenario.site_keys), scenario.columns),
            *(forecasts.by_horizon() if forecasts and not scenario.study.privacy else ()),
            *best_rows(scenario, state),
            *pair_rows(scenario, state),
        ]
        return cls(
            pd.concat(metrics, ignore_index=True),
            forecasts.table() if forecasts else pd.DataFrame(),
            rank_inputs(scenario, state) if forecasts else pd.DataFrame(),
            state.sent + state.received,
            len(state.weights),
            [*notes, *run_notes(scenario, state)],
        )

    def write(self, folder: Path, title: str, scenario: Scenario, state: State) -> None:
        """The report comes last, and marks the run as finished."""
        if not all((folder / name).exists() for name in FILES):
            write_table(folder / "metrics.csv", self.metrics)
            if len(scenario.index):
                write_predictions(folder, self.predictions)
                write_table(folder / "features.csv", self.features)
            if scenario.study.watched and state.cycles:
                write_table(folder / "cycles.csv", cycles_table(state))
            extras = grading_tables(scenario, state) | state_tables(state)
            for name, table in extras.items():
                write_table(folder / f"{name}.csv", table)
            save_ledger(folder, scenario.ledger)
            save_model(folder, scenario, state)
            tables = self.metrics, self.predictions, self.features
            write_report(folder / "report.html", title, scenario, state, *tables, extras)
        (folder / storage.SPARE).unlink(missing_ok=True)
