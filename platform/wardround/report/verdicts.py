"""Says in words what the paired tests found."""

from collections.abc import Mapping, Sequence

import pandas as pd

from wardround.scoring.metrics import ERRORS, HEADLINE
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
    tables: Mapping[str, pd.DataFrame], target: str, kind: str
) -> list[tuple[str, list[str]]]:
    """For each leading metric a heading, and a sentence for each method from the best down."""
    found, differences = [], tables["differences"]
    for metric in [HEADLINE[kind]] + ["auc"] * (kind != "score"):
        rows = ranked(tables["summary"], target, metric)
        tests = differences[(differences["target"] == target) & (differences["metric"] == metric)]
        against = {}
        for ours, theirs, verdict in tests[["method", "other", "verdict"]].to_numpy():
            against[ours, theirs], against[theirs, ours] = verdict, OPPOSITE[verdict]
        sentences = []
        for method, mean in rows["mean"].items():
            clauses = [
                f"{phrase} {_listed(others, len(rows) - 1)}"
                for verdict, phrase in PHRASES.items()
                if (
                    others := [
                        x for x in rows.index.drop([method]) if against.get((method, x)) == verdict
                    ]
                )
            ]
            sentences.append(
                f"{method} ({figure(mean)}) {'; it '.join(clauses) or 'stands alone'}."
            )
        if sentences:
            found.append((title(metric), sentences))
    return found


def _listed(names: Sequence[str], everyone: int) -> str:
    if len(names) == everyone > 2:
        return "the others"
    return f"{', '.join(names[:-1])} and {names[-1]}" if len(names) > 1 else names[0]
