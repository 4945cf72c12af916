"""Says in words what the paired tests found."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from wardround.outcomes import ERRORS
from wardround.text import figure, in_prose, title

OPPOSITE = {"better": "worse", "worse": "better", "undecided": "undecided"}
PHRASES = {
    "worse": "is worse than",
    "undecided": "cannot be told apart from",
    "better": "is better than",
    None: "was scored on other examples than",
}


def ranked(summary: pd.DataFrame, target: str, metric: str) -> pd.DataFrame:
    """The methods' rows of the summary, best first."""
    rows = summary[(summary["target"] == target) & (summary["metric"] == metric)]
    return rows.sort_values("mean", ascending=metric in ERRORS, kind="stable").set_index("method")


def verdicts(
    tables: Mapping[str, pd.DataFrame], target: str, metrics: Sequence[str]
) -> list[tuple[str, list[str]]]:
    """For each metric a heading, and a sentence for each method from the best down."""
    found, differences = [], tables["differences"]
    for metric in metrics:
        rows = ranked(tables["summary"], target, metric)
        tests = differences[(differences["target"] == target) & (differences["metric"] == metric)]
        against = {}
        for ours, theirs, verdict in tests[["method", "other", "verdict"]].to_numpy():
            against[ours, theirs], against[theirs, ours] = verdict, OPPOSITE[verdict]
        sentences = []
        for method, mean in rows["mean"].items():
            rest = rows.index.drop([method])
            groups = {v: [x for x in rest if against.get((method, x)) == v] for v in PHRASES}
            clauses = [f"{PHRASES[v]} {_listed(x, len(rest))}" for v, x in groups.items() if x]
            said = "; it ".join(clauses) or "stands alone"
            sentences.append(f"{method} ({figure(mean)}) {said}.")
        if sentences:
            found.append((title(metric), sentences))
    return found


def planned(contrasts: pd.DataFrame) -> list[str]:
    """A sentence or two for each planned contrast and target."""
    return [
        f"{row['contrast']}, in {in_prose(title(row['metric']))} of {row['target']}: {_found(row)}"
        for row in contrasts.to_dict("records")
    ]


def _found(row: Mapping[Any, Any]) -> str:
    verdict, splits, times = row["verdict"], row["splits_needed"], row["times_the_patients"]
    if math.isnan(row["difference"]):
        return f"{verdict}."
    verdict += f" within {figure(row['margin'])}" * (verdict == "equivalent")
    ends = f" (95% interval {figure(row['ci_low'])} to {figure(row['ci_high'])})"
    said = f"{verdict}. The difference is {figure(row['difference'])}"
    said += ends * math.isfinite(row["ci_low"]) + "."
    ways = [f"{splits:,.0f} splits in all"] * math.isfinite(splits)
    ways += [f"{max(times, 1.1):,.1f} times the patients"] * math.isfinite(times)
    if not ways:
        return said
    said += f" About {', or '.join(ways)}{',' * len(ways[1:])} would settle it"
    return said + ("." if math.isfinite(splits) else "; more splits would not.")


def _listed(names: Sequence[str], everyone: int) -> str:
    if len(names) == everyone > 2:
        return "the others"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
