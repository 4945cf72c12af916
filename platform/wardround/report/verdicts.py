"""Says in words what the paired tests found."""

from collections.abc import Mapping, Sequence

import pandas as pd

from wardround.outcomes import ERRORS
from wardround.text import figure, title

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


def _listed(names: Sequence[str], everyone: int) -> str:
    if len(names) == everyone > 2:
        return "the others"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
