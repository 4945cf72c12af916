"""Chooses what a run's report shows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from wardround.data.ledger import UPDATE
from wardround.data.scenario import Description, Scenario
from wardround.federation.server.state import State
from wardround.outcomes import ERRORS
from wardround.report.accuracy import AT_RISK, ENDS, INTERNAL, Accuracy
from wardround.report.charts import Chart, Series
from wardround.report.cohort import cohort_section
from wardround.report.effects import effects_section
from wardround.report.growth import growth_section
from wardround.report.horizons import horizon_rows
from wardround.report.pages import render
from wardround.report.trajectories import sample_trajectories
from wardround.study import study_text
from wardround.text import title

MOST_SITES = 60
MOST_POINTS, MOST_LOGGED = 600, 20
SCORES = ("summary", "at_risk", "internal")
CONTINUAL = ("forgetting", "backward_transfer", "next_stage", "forward_transfer")
INCREMENTAL = "incremental_accuracy"


def run_page(
    name: str,
    data: Description,
    state: State,
    tables: dict[str, pd.DataFrame],
    notes: list[str],
    accuracies: Mapping[str, Accuracy],
) -> str:
    """The page of a run, from its tables by name. Only a `Scenario` has patients to show."""
    study, scenario = data.study, data if isinstance(data, Scenario) else None
    test = tables["metrics"][tables["metrics"]["split"] == "test"]
    logged = tables["logged"].groupby("name", sort=False) if "logged" in tables else ()
    tested = [target for target in data.columns.targets if target in set(test["target"])]
    targets = [_target(data, target, tables, test) for target in tested]
    rows = tables.get("predictions", pd.DataFrame())
    for target, own in zip(tested, targets, strict=True):
        own["accuracy"] = accuracies.get(target)
        own["risks"] = own["accuracy"] and horizon_rows(own["accuracy"])
        ahead = tables.get("ahead", test[:0])
        own["ahead"] = ahead[ahead["target"] == target].to_dict("records")
        own["trajectories"] = scenario and sample_trajectories(scenario, state, rows, target)
    return render(
        "run.html",
        name=name,
        scenario=data,
        study=study,
        notes=notes,
        incidents=_incidents(tables["incidents"]) if "incidents" in tables else [],
        reference=title(data.columns.reference),
        patients=scenario.index["person"].nunique() if scenario else 0,
        updated=data.stage_names[-1] == UPDATE and _whole_counts(data.ledger),
        learning=[
            _learning_curve(heading, rounds)
            for heading, phase in (("Pre-training loss", True), ("Loss on the stage in hand", None))
            if (rounds := [point for point in state.curve if point.get("pretraining") is phase])
        ],
        growth=growth_section(data, state, tables["cycles"]) if "cycles" in tables else None,
        agreement=tables.get("agreement"),
        ranking=_ranking(tables.get("rankings")),
        logged=[_logged(str(name), rows) for name, rows in logged][:MOST_LOGGED],
        diversity=state.diversity,
        effects=effects_section(tables["effects"], data.columns, state.encoding)
        if "effects" in tables
        else [],
        features=tables.get("features", ()),
        inputs=len(state.encoding.inputs),
        targets=targets,
        census=scenario and scenario.census and cohort_section(scenario.census, study.fewest),
        attrition=_attrition(scenario) if scenario else [],
        weights=len(state.weights),
        zeros=int((state.weights == 0).sum()),
        study_text=study_text(study.without_tables()),
    )


def _whole_counts(ledger: pd.DataFrame) -> dict[str, int]:
    """The patients and the training examples of the run and all its updates."""
    return {"patients": ledger["person"].nunique(), "trained": int((ledger["split"] == 0).sum())}


def _incidents(rows: pd.DataFrame) -> list[tuple[Any, ...]]:
    """Each site's problems, the commonest first: how often, and when for the first time."""
    groups = rows.groupby(["site", "problem"], sort=False)
    table = groups[["stage", "round"]].first().assign(times=groups.size()).reset_index()
    return [*table.nlargest(MOST_SITES, "times").itertuples(index=False)]


def _logged(name: str, rows: pd.DataFrame) -> Chart:
    rows = rows.iloc[:: -(-len(rows) // MOST_POINTS)]
    stage = rows["stage"] - 1 + rows["round"] / rows.groupby("stage")["round"].transform("max")
    return Chart(name, "stages done", [Series(name, stage, rows["value"], 0, "line")])


def _ranking(rankings: pd.DataFrame | None) -> Chart | None:
    if rankings is None or "severity" not in rankings:
        return None
    shown = rankings.iloc[:: -(-len(rankings) // MOST_POINTS)].groupby("split")
    series = [
        Series(str(split).capitalize(), own["bradley_terry"], own["severity"], colour, "dots")
        for colour, (split, own) in enumerate(shown)
    ]
    return Chart("The model's severity of each item", "its Bradley-Terry strength", series)


def _learning_curve(heading: str, rounds: list[dict[str, Any]]) -> Chart:
    curve = pd.DataFrame(rounds, dtype=float).rename_axis("x").reset_index()
    starts = curve.loc[curve["stage"].diff() != 0, "x"].to_numpy()
    curve = curve.iloc[:: -(-len(curve) // MOST_POINTS)]
    breaks = pd.DataFrame({"x": starts - 0.5})
    curve = pd.concat([curve, breaks]).sort_values("x")
    series = [Series("Training", curve["x"] + 1, curve["loss"])]
    if curve["validation_loss"].notna().any():
        series.append(Series("Validation", curve["x"] + 1, curve["validation_loss"], 1))
    return Chart(heading, "round", series, rules=starts[1:] + 0.5, size=(940, 240))


def _target(
    scenario: Description, target: str, tables: dict[str, pd.DataFrame], test: pd.DataFrame
) -> dict[str, Any]:
    metric, last = scenario.study.outcome.metrics.headline, scenario.stages
    naive = f"{scenario.columns.reference}_{metric}"
    rows = test[test["target"] == target]
    values = rows[rows["site"] == "all"].set_index(["metric", "stage", "eval_stage"])["value"]
    pooled: dict[Any, float] = values.to_dict()
    stages = range(1, last + 1)
    scores = {key: tables[key][tables[key]["target"] == target].to_numpy() for key in SCORES}
    site = scores["summary"][0][-1] if len(scores["summary"]) else "all"

    def value(name: str, stage: int, on: object) -> float:
        return float(pooled.get((name, stage, str(on)), np.nan))

    matrix = np.array([[value(metric, i, j) for j in (*stages, "all")] for i in stages])
    baseline = np.array([value(naive, last, j) for j in (*stages, "all")])
    ticks = [(float(stage), str(stage)) for stage in stages[:: -(-last // 12)]]
    overall = [
        Series("Model", stages, matrix[:, -1], 0, "marked"),
        Series(title(scenario.columns.reference), stages, [baseline[-1]] * last, -1, "dashed"),
    ]
    each = [
        Series("Before training on it", stages, [np.nan, *np.diag(matrix, 1)[:-1]], 1, "marked"),
        Series("Just after", stages, np.diag(matrix), 2, "marked"),
        Series("At the end", stages, matrix[-1, :-1], 0, "marked"),
        Series(title(scenario.columns.reference), stages, baseline[:-1], -1, "dashed"),
    ]
    scope = "all stages; an update on its table" if UPDATE in scenario.stage_names else "all stages"
    return {
        "name": target,
        "metric": metric,
        "lower_is_better": metric in ERRORS,
        **scores,
        "held_out": None if site == "all" else site,
        "charts": [
            Chart(f"{title(metric)} on {scope}", "after training stage", overall, ticks),
            Chart(f"{title(metric)} on each stage", "stage scored", each, ticks),
        ],
        "matrix": [list(zip(row, _gain(row, baseline, metric), strict=True)) for row in matrix],
        "baseline": baseline,
        "continual": {name: value(f"{name}_{metric}", last, "all") for name in CONTINUAL}
        | {name: value(name, last, "all") for name in {INCREMENTAL} & {*rows["metric"]}},
        "details": _details(scenario, rows[rows["site"] == site]),
        "sites": _sites(scenario, rows, metric, naive),
    }


def _details(scenario: Description, rows: pd.DataFrame) -> dict[str, list[float]]:
    """The final metrics of single grades and horizons that no table shows, with their intervals."""
    columns = scenario.columns
    final = rows[(rows["stage"] == scenario.stages) & (rows["eval_stage"] == "all")]
    values = dict(zip(final["metric"], final["value"], strict=True))
    return {
        title(name, columns.forecasts): [values.get(end + name, np.nan) for end in ("", *ENDS)]
        for name in values
        if ("_ge_" in name or "_at_" in name)
        and not name.startswith((columns.reference, INTERNAL, *ENDS))
        and not (columns.forecasts and AT_RISK.fullmatch(name))
    }


def _gain(values: Any, baseline: Any, metric: str) -> Any:
    """The gain over the reference, from -1 to 1. A fifth of its error is the full scale."""
    with np.errstate(invalid="ignore", divide="ignore"):
        gain = 1 - values / baseline if metric in ERRORS else values - baseline
    return np.nan_to_num(5 * gain).clip(-1, 1)


def _sites(scenario: Description, rows: pd.DataFrame, metric: str, naive: str) -> dict[str, Any]:
    final = rows[(rows["stage"] == scenario.stages) & (rows["eval_stage"] == "all")]
    others = list(scenario.study.outcome.metrics.ranges)[:3]
    names = list(dict.fromkeys([metric, naive, *others]))
    sites = [*list(scenario.site_keys)[:MOST_SITES], "all"]
    table = final.pivot(index="site", columns="metric", values="value")
    table = table.reindex(sites, columns=names)
    n = final.groupby("site")["n"].max().reindex(sites, fill_value=0)
    gain = _gain(table[metric].to_numpy(), table[naive].to_numpy(), metric)
    return {"metrics": names, "rows": list(zip(sites, n, table.to_numpy(), gain, strict=True))}


def _attrition(scenario: Scenario) -> list[tuple[str, Any]]:
    counts = scenario.counts.set_index(["site", "stage"])[["returned", "enrolled"]]
    rows = [(site, counts.loc[site].to_numpy()) for site in list(scenario.site_keys)[:MOST_SITES]]
    return [*rows, ("all", counts.groupby("stage").sum().to_numpy())]
