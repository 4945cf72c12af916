"""What each cycle of growth, training and pruning came to."""

from collections.abc import Iterator

import pandas as pd

from wardround.data.scenario import Description
from wardround.federation.server.state import State


def cycles_table(state: State) -> pd.DataFrame:
    """`cycle, stage, rounds, best_accuracy, size, unpruned`"""
    table = pd.DataFrame(state.cycles).drop(columns="cut_short", errors="ignore")
    table = table.astype({"best_accuracy": float}).set_axis(table.index + 1)
    return table.reset_index(names="cycle")


def best_rows(scenario: Description, state: State) -> Iterator[pd.DataFrame]:
    """The cycles' best validation accuracies, as rows of metrics.csv."""
    targets, examples = scenario.columns.targets, scenario.total("validation")
    if scenario.study.privacy:  # The server knows only of those that were scored.
        examples = int(state.scores[scenario.stages]["n"][-1, 0, -1].max())
    keys = {"stage": scenario.stages, "eval_stage": "all", "site": "all", "split": "validation"}
    keys["target"] = "all" if targets[1:] else targets[0]
    for metric, value in state.best_accuracies().items():
        yield pd.DataFrame([keys | {"metric": metric, "value": value, "n": examples}])


def timing_notes(state: State) -> list[str]:
    return [
        f"training.minutes ran out in stage {cycle['stage']}, so training and pruning ended there."
        for cycle in state.cycles
        if cycle.get("cut_short")
    ]
