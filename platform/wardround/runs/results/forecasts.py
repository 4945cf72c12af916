"""Per-patient forecasts, which a simulation gathers from the sites. Training never reads them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from wardround.examples.arrays import SCORED, Examples, Floats, Integers
from wardround.examples.encoding import Encoding
from wardround.examples.scenario import Scenario
from wardround.federation.records import FORECASTS
from wardround.payloads import SiteState
from wardround.runs.results.tables import forecast_columns, metrics_table, write_table
from wardround.scoring.metrics import Scores, measure
from wardround.scoring.tallies import Scorer
from wardround.study.site_keys import Faults
from wardround.text import natural

NAMES = ["site", "patient", "series", "from_time", "time", "horizon"]


def write_predictions(folder: Path, table: pd.DataFrame) -> None:
    """From `Forecasts.table`."""
    write_table(folder / "predictions.csv", table.loc[:, :"reference"].iloc[:, :-1])


@dataclass(frozen=True)
class Forecasts:
    """For all validation and test examples."""

    scenario: Scenario
    scorer: Scorer
    examples: Examples
    values: Floats
    cells: Integers

    @classmethod
    def gather(
        cls,
        scenario: Scenario,
        encoding: Encoding,
        sites: Mapping[int, SiteState],
        stage: int | None = None,
    ) -> "Forecasts":
        """Of the sites that take part in a stage, by default the last."""
        faults, keys = scenario.study.faults or Faults(), list(scenario.site_keys.values())
        kept = {
            node: own[FORECASTS]
            for node, own in sites.items()
            if faults.present(keys[node - 1], stage or scenario.stages)
        }
        parts = [
            examples.outcomes()[: None if node in kept else 0]
            for node, site in enumerate(scenario.sites, 1)
            for split in SCORED
            for examples in site.streams[split]
        ]
        values = [kept[node].tensors["values"].numpy() for node in sorted(kept)]
        scorer = Scorer(scenario.columns, scenario.codebook, encoding, scenario.stages, exact=True)
        cells = np.repeat(np.arange(len(parts)), [*map(len, parts)])
        return cls(scenario, scorer, Examples.join(parts), np.concatenate(values), cells)

    def scores(self) -> Scores:
        """The metrics, with exact AUCs."""
        scorer, sites = self.scorer, len(self.scenario.site_keys)
        tallies = scorer.tally(self.examples, self.values, self.cells, sites)
        return measure(tallies, [scorer.labels] * sites, scorer.columns, scorer.encoding)

    def by_horizon(self) -> Iterator[pd.DataFrame]:
        """Rows for metrics.csv: the final model at each fixed horizon, as `METRIC_at_HORIZON`."""
        scenario = self.scenario
        for horizon in scenario.study.task.horizons or ():
            own = self.examples.ahead == horizon
            part = replace(
                self, examples=self.examples[own], values=self.values[own], cells=self.cells[own]
            )
            rows = metrics_table(
                {scenario.stages: part.scores()}, list(scenario.site_keys), scenario.columns
            )
            yield rows[rows["eval_stage"] == "all"].assign(
                metric=rows["metric"] + f"_at_{horizon:g}"
            )

    def table(self, split: str = "test") -> pd.DataFrame:
        """The columns of predictions.csv, then `reference, has_last, row, person, start, end`."""
        chosen = self.cells // self.scenario.stages % len(SCORED) == SCORED.index(split)
        examples, values = self.examples[chosen], self.values[chosen]
        index = self.scenario.index.iloc[examples.rows].reset_index(names="row")
        names, parts = [name for name in NAMES if name in index], []
        for t, target in enumerate(self.scenario.columns.targets):
            columns = self._columns(examples, values, t) | {
                "has_last": ~np.isnan(examples.last[:, t])
            }
            part = index[names].assign(target=target, **columns).join(index.drop(columns=names))
            parts.append(part[~np.isnan(examples.targets[:, t])])
        table = pd.concat(parts, ignore_index=True)
        order = {name: i for i, name in enumerate(sorted(set(table["patient"]), key=natural))}
        return table.sort_values(
            sorted(names, key=lambda name: name == "from_time"),
            key=lambda column: column.map(order) if column.name == "patient" else column,
            kind="stable",
            ignore_index=True,
        )

    def _columns(self, examples: Examples, values: Floats, t: int) -> dict[str, np.ndarray]:
        scorer, observed = self.scorer, examples.targets[:, t]
        reference = scorer.reference(examples)[:, t]
        labels, spelling = scorer.labels, self.scenario.spelling
        if labels:
            spelled = np.array([spelling.get(label, label) for label in labels], object)
            observed = spelled[np.nan_to_num(scorer.places(observed)).astype(int)]
            reference = spelled[reference.astype(int)]
        own = forecast_columns(values, t, scorer.encoding, labels, spelling)
        return {"observed": observed} | own | {"reference": reference}
