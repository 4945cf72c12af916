"""The manifest that real sites agree on before they begin, since none sees another's table."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from wardround.data.ledger import LEDGER, EarlierRun
from wardround.data.scenario import Scenario
from wardround.examples.arrays import Columns


@dataclass(frozen=True)
class Manifest:
    """The columns, labels, sites and stages that sites share: names, and no values from rows."""

    columns: Columns
    spelling: Mapping[str, str]
    sites: Mapping[str, str]
    stages: Sequence[str]
    opening: int
    """The first stage with training examples, from 0."""
    batches: Sequence[str | float]

    @classmethod
    def of(cls, scenario: Scenario) -> "Manifest":
        opening = int(scenario.counts.groupby("stage")["train"].sum().to_numpy().nonzero()[0][0])
        named = scenario.spelling, scenario.site_keys, scenario.stage_names
        return cls(scenario.columns, *named, opening, scenario.batches)

    def facts(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def restore(cls, facts: dict[str, Any]) -> "Manifest":
        rest = {name: x for name, x in facts.items() if name != "columns"}
        return cls(Columns.restore(facts["columns"]), **rest)

    def as_past(self) -> EarlierRun:
        ledger = pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in LEDGER.items()})
        return EarlierRun(self.columns, [], self.spelling, self.sites, self.stages, ledger)
