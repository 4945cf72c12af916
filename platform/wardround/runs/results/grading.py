"""Builds rankings.csv, agreement.csv, and the metric of held-out comparisons."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from wardround import seeds
from wardround.data.scenario import Description, Scenario
from wardround.examples.arrays import SCORED, Examples
from wardround.federation.server.state import State
from wardround.forecasting.predictor import Predictor
from wardround.runs.folder import File
from wardround.scoring.agreement import Level, agreement
from wardround.scoring.rankings import bradley_terry, elo


def grading_tables(scenario: Scenario, state: State) -> dict[File, pd.DataFrame]:
    """Builds the rankings and agreement of all labels, also those that training left out."""
    given, tables, agreed = scenario.labels, dict[File, pd.DataFrame](), {}
    if given is None:
        return tables
    if len(given.grades):
        grades = given.grades.rename(columns={"item": "unit"})
        kind = scenario.study.outcome
        ordered: Level = "ordinal" if kind.labelled else "interval"
        agreed["classes"] = agreement(grades, ordered if kind.ordered else "nominal")
    if len(pairs := given.comparisons):
        units = pairs.assign(unit=pairs["first"] * len(given.items) + pairs["second"])
        agreed["comparisons"] = agreement(units.rename(columns={"win": "value"}), "interval", 0.5)
        tables[File.RANKINGS] = _rankings(scenario, state)
    if agreed:
        tables[File.AGREEMENT] = pd.concat(agreed, names=["kind"]).reset_index(0)
    return tables


def _rankings(scenario: Scenario, state: State) -> pd.DataFrame:
    given = scenario.labels
    assert given
    # Elo depends on the order of the games, and no result may depend on a file's.
    random = seeds.generator(scenario.study.seed, "elo")
    pairs = given.comparisons.sample(frac=1, random_state=random)
    games = pairs["first"].to_numpy(), pairs["second"].to_numpy(), pairs["win"].to_numpy()
    count = len(given.items)
    table = given.items.assign(
        comparisons=np.bincount(np.append(*games[:2]), minlength=count),
        elo=elo(*games, count),
        bradley_terry=bradley_terry(*games, count).round(6),
    )
    if scenario.columns.compared and not scenario.study.arrangement().isolates:
        streams = (stream for site in scenario.sites for stream in site.streams.values())
        examples = Examples.join([part for stream in streams for part in stream])
        examples = examples[np.unique(examples.origin, return_index=True)[1]]
        predictor = Predictor(scenario, state.model)
        severities = predictor.severities(predictor.encoder.batch(examples))
        table["severity"] = pd.Series(severities.double().numpy(), examples.origin)
    table = table[table["comparisons"] > 0]
    return table.sort_values("bradley_terry", ascending=False, kind="stable")


def pair_rows(scenario: Description, state: State) -> Iterator[pd.DataFrame]:
    """Rows of metrics.csv: how often the severities order a held-out pair as its grader did."""
    sites, target = [*scenario.site_keys, "all"], scenario.columns.targets[0]
    rows = [
        (stage, "all", site, split, target, "pair_accuracy", right / total, round(total))
        for stage, sums in state.ordered
        for site, own in zip(sites, [*sums, np.sum(sums, 0)], strict=True)
        for split, (right, total) in zip(SCORED, own, strict=True)
        if total
    ]
    names = ["stage", "eval_stage", "site", "split", "target", "metric", "value", "n"]
    yield from [pd.DataFrame(rows, columns=names)] if rows else ()
