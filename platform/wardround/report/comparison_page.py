"""Chooses what a comparison's report shows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wardround.data.scenario import Description
from wardround.outcomes import ERRORS
from wardround.report.accuracy import AT_RISK
from wardround.report.charts import Chart, Series
from wardround.report.pages import render
from wardround.report.verdicts import planned, ranked, verdicts
from wardround.study import Study, study_text
from wardround.study.overrides import flatten
from wardround.text import in_prose, natural, title

MOST_GROUPS, MOST_FEATURES = 40, 15
INTERVAL = ["mean", "ci_low", "ci_high"]
Tables = Mapping[str, pd.DataFrame]


def comparison_page(name: str, study: Study, scenario: Description, tables: Tables) -> str:
    """The page of a comparison, from its tables by name."""
    costs = tables["costs"].set_index("method")
    colours = {method: place for place, method in enumerate(costs.index)}
    features = tables["features"].groupby("method", sort=False).head(MOST_FEATURES)
    sent = (costs["bytes"] / 1e6).dropna()
    return render(
        "comparison.html",
        name=name,
        study=study,
        scenario=scenario,
        reference=title(scenario.columns.reference),
        costs=costs.to_dict("index"),
        curves=_curves(
            tables["curve"], "".join(flatten(study.compare.curve)), scenario.columns.forecasts
        ),
        planned=planned(tables["contrasts"]),
        contrasts=tables["contrasts"].to_dict("records"),
        welch=tables["welch"].to_dict("records"),
        anova=tables["anova"].to_dict("records"),
        cost_charts=[
            _forest("Time", "seconds a run", costs["seconds"].to_frame("mean"), colours),
            _forest("Sent", "MB to and from all sites", sent.to_frame("mean"), colours),
            _forest("Size", "weights at the end", costs["weights"].to_frame("mean"), colours),
        ],
        targets=[
            _target(scenario, tables, target, colours)
            for target in tables["summary"]["target"].unique()
        ],
        features=[
            (method, rows.to_dict("records"))
            for method, rows in features.groupby("method", sort=False)
        ],
        tuning=tables["tuning"].value_counts(["method", "chosen"], sort=False).to_dict(),
        study_text=study_text(study.without_tables()),
    )


def _target(
    scenario: Description, tables: Tables, target: str, colours: dict[str, int]
) -> dict[str, Any]:
    metrics, reference = scenario.study.outcome.metrics, scenario.columns.reference
    metric, summary = metrics.headline, tables["summary"]
    best = ranked(summary, target, metric)
    methods = [*best.index, *(method for method in colours if method not in best.index)]
    cells = summary[summary["target"] == target].set_index(["method", "metric"])[INTERVAL]
    own = (scenario.study.report.metrics or {}) if scenario.study.report else {}
    shown = [
        x for x in (*metrics.ranges, "calibration_slope", *own) if x in cells.index.unique("metric")
    ]
    aucs = [x for x in cells.index.unique("metric") if AT_RISK.fullmatch(x)]
    at_risk = summary[(summary["target"] == target) & summary["metric"].isin(aucs)]
    naive = ranked(summary, target, f"{reference}_{metric}")["mean"].head(1)
    forgetting = ranked(summary, target, f"forgetting_{metric}").reindex(methods)
    forgetting = forgetting.dropna(subset="mean")

    def of(name: str) -> pd.DataFrame:
        rows = tables[name]
        return rows[(rows["target"] == target) & (rows["metric"] == metric)] if len(rows) else rows

    named, label = title(metric), f"mean and 95% interval; dotted: {in_prose(title(reference))}"
    charts = [_forest(f"{named} of the final model", label, best, colours, naive.tolist())]
    if len(forgetting):
        label = f"{named} lost on earlier stages"
        charts.append(_forest("Forgetting", label, forgetting, colours, [0]))
    if scenario.stages > 1:
        curve = tables["stages"][tables["stages"]["target"] == target]
        stages = _lines(curve, "stage", "value", colours)
        charts.append(Chart(f"{named} on all stages", "after training stage", stages))
    points = tables["reliability"][tables["reliability"]["target"] == target]
    ends = [points["forecast"].min(), points["forecast"].max()]
    lines = _lines(points, "forecast", "outcome", colours)
    lines.append(Series("Perfect", ends, ends, -1, "dashed"))
    label = "mean forecast, in each tenth of them"
    charts.append(Chart("Calibration: the mean outcome", label, lines))
    subgroups = of("subgroups")
    if len(subgroups):
        names = subgroups["column"] + ": " + subgroups["group"].astype(str)
        subgroups = subgroups.assign(group=names)
    differences = of("differences")
    internal = tables["internal"][tables["internal"]["target"] == target]
    return {
        "name": target,
        "metric": metric,
        "lower_is_better": metric in ERRORS,
        "verdicts": verdicts(tables, target, metrics.leading),
        "methods": methods,
        "metrics": shown,
        "cells": dict(zip(cells.index, cells.to_numpy(), strict=True)),
        "charts": charts,
        "differences": differences.to_dict("records"),
        "gain": _gain(of("sites"), metric, colours),
        "groups": {
            "sites": _grid(of("sites"), "site", methods),
            "at_risk": _grid(at_risk, "metric", methods),
            "internal": _grid(internal[internal["metric"].isin(shown)], "metric", methods),
            "subgroups": _grid(subgroups, "group", methods),
            "left_out": _grid(of("left_out"), "site", methods),
        },
    }


def _curves(curve: pd.DataFrame, key: str, forecasts: bool) -> list[Chart]:
    """Charts the means along `compare.curve`, with their standard errors."""

    def line(colour: int, name: object, x: pd.DataFrame) -> Series:
        band = x["mean"] - x["sem"], x["mean"] + x["sem"]
        return Series(str(name), x["at"], x["mean"], colour, "marked", *band)

    charts = []
    for (target, metric), own in curve.groupby(["target", "metric"]):
        lines = [line(i, *group) for i, group in enumerate(own.groupby("method", sort=False))]
        charts.append(Chart(f"{title(str(metric), forecasts)} of {target}", key, lines))
    return charts


def _forest(
    heading: str, label: str, rows: pd.DataFrame, colours: dict[str, int], rules: ArrayLike = ()
) -> Chart:
    """A chart with a row for each method."""
    series = []
    for i, (name, row) in enumerate(rows.iterrows()):
        band = [row.get("ci_low", 0)], [row.get("ci_high", row["mean"])]
        series.append(Series(str(name), [row["mean"]], [-i], colours[str(name)], "dots", *band))
    return Chart(heading, label, series, rules=rules).by_rows([s.label for s in series], 460)


def _lines(rows: pd.DataFrame, x: str, y: str, colours: dict[str, int]) -> list[Series]:
    groups = rows.groupby("method", sort=False)
    return [Series(str(name), own[x], own[y], colours[str(name)], "marked") for name, own in groups]


def _gain(rows: pd.DataFrame, metric: str, colours: dict[str, int]) -> Chart | None:
    """Charts each site's gain over training alone, or else the last value or the last method."""
    table = rows.pivot(index="site", columns="method", values="mean")
    sites = sorted(table.index, key=natural)[:MOST_GROUPS]
    table = table.loc[sites, [method for method in colours if method in table]]
    if table.shape[1] < 2:
        return None
    alone = (name for name in table.columns if "site-only" in name.split("+"))
    base = next(name for name in (*alone, "last-value", table.columns[-1]) if name in table)
    gains = table.drop(columns=base).sub(table[base], axis=0) * (-1 if metric in ERRORS else 1)
    nudges = np.linspace(0.2, -0.2, gains.shape[1] + 2)[1:-1] * 1.5
    series = [
        Series(name, gains[name], nudge - np.arange(len(gains)), colours[name], "dots")
        for name, nudge in zip(gains.columns, nudges, strict=True)
    ]
    heading, label = f"Each site's gain over {base}", f"{title(metric)} gained"
    return Chart(heading, label, series, rules=[0]).by_rows(list(gains.index), 700)


def _grid(rows: pd.DataFrame, column: str, methods: Sequence[str]) -> dict[str, Any] | None:
    """Arranges the rows as a table, with methods down and groups across."""
    if rows.empty:
        return None
    cells = rows.set_index(["method", column])[INTERVAL]
    return {
        "groups": sorted(rows[column].unique(), key=natural)[:MOST_GROUPS],
        "methods": [method for method in methods if method in set(rows["method"])],
        "cells": dict(zip(cells.index, cells.to_numpy(), strict=True)),
    }
