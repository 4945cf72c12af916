"""The report's section on a model's accuracy and size over its cycles."""

from collections import Counter
from typing import Any

import pandas as pd

from wardround.federation.server.state import State
from wardround.models.progressive.blueprint import Blueprint
from wardround.report.charts import Chart, Series
from wardround.runs.results.cycles import best_accuracies, cycles_table


def growth_section(state: State) -> dict[str, Any] | None:
    """For a model that has blocks or was pruned."""
    curve = pd.DataFrame([point for point in state.curve if "size" in point], dtype=float)
    if curve.empty or (state.blueprint is None and curve["size"].equals(curve["unpruned"])):
        return None
    x, cycles = curve.index + 1, cycles_table(state)
    ends = cycles["rounds"].cumsum()
    heading, score = "Validation accuracy", curve["accuracy"]
    if score.isna().all():
        heading, score = "Validation loss", curve["validation_loss"]
    scale, unit = (1e3, ", in thousands") if curve["size"].max() > 1e4 else (1, "")
    sizes = [
        Series("Stored", x, curve["size"] / scale),
        Series("Not pruned", x, curve["unpruned"] / scale, 1, "dashed"),
        Series("Stored at the cycle's end", ends, cycles["size"] / scale, 2, "dots"),
    ]
    charts = [
        Chart(heading, "round", [Series(heading, x, score)], rules=ends[:-1] + 0.5),
        Chart(f"Weights{unit}", "round", sizes, rules=ends[:-1] + 0.5),
    ]
    return {
        "charts": charts[int(score.isna().all()) :],
        "best": best_accuracies(state),
        "branches": _branches(state),
    }


def _branches(state: State) -> list[tuple[str, int, list[int]]]:
    assert state.layout
    plan, sizes = Blueprint.restore(state.blueprint), Counter[str]()
    widths: dict[str, Counter[str]] = {}
    for name, part in state.layout.split(state.weights).items() if plan.blocks else ():
        sizes[plan.blocks[name.split(".")[1]].branch] += part.numel()
    for name, block in plan.blocks.items():
        widths.setdefault(block.branch, Counter())[block.layer] += len(plan.units.get(name, ()))
    return [(name, sizes[name], [*(+own).values()]) for name, own in widths.items()]
