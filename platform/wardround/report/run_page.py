"""Chooses what a run's report shows."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wardround.examples.scenario import Scenario
from wardround.federation.server.state import State
from wardround.report.charts import Chart, Series
from wardround.report.growth import growth_section
from wardround.report.pages import write_page
from wardround.report.trajectories import sample_trajectories
from wardround.runs.result import summarise
from wardround.runs.results.incidents import run_notes
from wardround.scoring.metrics import ERRORS, HEADLINE
from wardround.study import study_text
from wardround.text import title

MOST_SITES = 60
MOST_POINTS, MOST_LOGGED = 600, 20
CONTINUAL = ("forgetting", "backward_transfer", "next_stage", "forward_transfer")


def write_report(
    path: Path,
    name: str,
    scenario: Scenario,
    state: State,
    metrics: pd.DataFrame,
    predictions: pd.DataFrame,
    features: pd.DataFrame,
    extras: dict[str, pd.DataFrame],
) -> None:
    study, test = scenario.study, metrics[metrics["split"] == "test"]
    summary, scored = summarise(metrics, study), set(test["target"])
    write_page(
        path,
        "run.html",
        name=name,
        scenario=scenario,
        study=study,
        notes=[*scenario.notes, *run_notes(scenario, state)],
        incidents=_incidents(extras["incidents"]) if "incidents" in extras else [],
        reference=title(scenario.columns.reference),
        patients=scenario.index["person"].nunique() if len(scenario.index) else 0,
        learning=[
            _learning_curve(heading, rounds)
            for heading, phase in (("Pre-training loss", True), ("Loss on the stage in hand", None))
            if (rounds := [point for point in state.curve if point.get("pretraining") is phase])
        ],
        growth=growth_section(state),
        agreement=extras.get("agreement"),
        ranking=_ranking(extras.get("rankings")),
        logged=[
            _logged(str(name), rows) for name, rows in extras["logged"].groupby("name", sort=False)
        ][:MOST_LOGGED]
        if "logged" in extras
        else [],
        diversity=state.diversity,
        features=features,
        inputs=len(state.encoding.inputs),
        targets=[
            _target(scenario, state, target, summary, test, predictions)
            for target in scenario.columns.targets
            if target in scored
        ],
        attrition=_attrition(scenario) if len(scenario.index) else [],
        weights=len(state.weights),
        zeros=int((state.weights == 0).sum()),
        study_text=study_text(study.without_tables()),
    )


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
    scenario: Scenario,
    state: State,
    target: str,
    summary: pd.DataFrame,
    test: pd.DataFrame,
    predictions: pd.DataFrame,
) -> dict[str, Any]:
    metric, last = HEADLINE[scenario.columns.kind], scenario.stages
    naive = f"{scenario.columns.reference}_{metric}"
    rows = test[test["target"] == target]
    pooled: dict[Any, float] = (
        rows[rows["site"] == "all"].set_index(["metric", "stage", "eval_stage"])["value"].to_dict()
    )
    stages = range(1, last + 1)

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
    return {
        "name": target,
        "metric": metric,
        "lower_is_better": metric in ERRORS,
        "summary": summary[summary["target"] == target].to_numpy(),
        "charts": [
            Chart(f"{title(metric)} on all stages", "after training stage", overall, ticks),
            Chart(f"{title(metric)} on each stage", "stage scored", each, ticks),
        ],
        "matrix": [list(zip(row, _gain(row, baseline, metric), strict=True)) for row in matrix],
        "baseline": baseline,
        "continual": {name: value(f"{name}_{metric}", last, "all") for name in CONTINUAL},
        "details": {
            title(name): own
            for (name, stage, on), own in pooled.items()
            if (stage, on) == (last, "all")
            and ("_ge_" in name or "_at_" in name)
            and not name.startswith(scenario.columns.reference)
        },
        "sites": _sites(scenario, rows, metric, naive),
        "trajectories": sample_trajectories(
            scenario, state, predictions[predictions["target"] == target]
        )
        if scenario.columns.forecasts and len(predictions)
        else [],
    }


def _gain(values: Any, baseline: Any, metric: str) -> Any:
    """From -1 to 1: how much better than the reference; a fifth of its error is the full scale."""
    with np.errstate(invalid="ignore", divide="ignore"):
        gain = 1 - values / baseline if metric in ERRORS else values - baseline
    return np.nan_to_num(5 * gain).clip(-1, 1)


def _sites(scenario: Scenario, rows: pd.DataFrame, metric: str, naive: str) -> dict[str, Any]:
    final = rows[(rows["stage"] == scenario.stages) & (rows["eval_stage"] == "all")]
    others = ("mae", "pcc") if metric == "rmse" else ("accuracy", "kappa", "auc")
    names = list(dict.fromkeys([metric, naive, *others]))
    sites = [*list(scenario.site_keys)[:MOST_SITES], "all"]
    table = final.pivot(index="site", columns="metric", values="value").reindex(
        sites, columns=names
    )
    n = final.groupby("site")["n"].max().reindex(sites, fill_value=0)
    gain = _gain(table[metric].to_numpy(), table[naive].to_numpy(), metric)
    return {"metrics": names, "rows": list(zip(sites, n, table.to_numpy(), gain, strict=True))}


def _attrition(scenario: Scenario) -> list[tuple[str, Any]]:
    counts = scenario.counts.set_index(["site", "stage"])[["returned", "enrolled"]]
    rows = [(site, counts.loc[site].to_numpy()) for site in list(scenario.site_keys)[:MOST_SITES]]
    return [*rows, ("all", counts.groupby("stage").sum().to_numpy())]
