"""The report's section on a model's accuracy and size over its cycles."""

from collections import Counter
from typing import Any

import pandas as pd

from wardround.data.scenario import Description
from wardround.federation.server.state import State
from wardround.forecasting.encoder import build_network
from wardround.outcomes import outcome_of
from wardround.report.charts import Chart, Series


def growth_section(data: Description, state: State, cycles: pd.DataFrame) -> dict[str, Any] | None:
    """Builds the report's growth section, for a model that has blocks or was pruned."""
    curve = pd.DataFrame([point for point in state.curve if "size" in point], dtype=float)
    if curve.empty or (state.blueprint is None and curve["size"].equals(curve["unpruned"])):
        return None
    x, ends = curve.index + 1, cycles["rounds"].cumsum()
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
        "best": state.best_accuracies(),
        "branches": _branches(data, state) if state.blueprint else [],
    }


def _branches(data: Description, state: State) -> list[tuple[str, int, list[int]]]:
    outcome, study = outcome_of(data.columns, state.encoding), data.study
    network = build_network(study.architecture(), outcome, study.seed, state.blueprint)
    sizes, widths = Counter[str](), dict[str, Counter[str]]()
    if blocks := network.traits.blocks:
        for name, part in network.layout.split(state.weights).items():
            sizes[blocks.homes[name.split(".")[1]]["branch"]] += part.numel()
        for name, home in blocks.homes.items():
            units = len(blocks.units.get(name, ()))
            widths.setdefault(home["branch"], Counter())[home["layer"]] += units
    return [(name, sizes[name], [*(+own).values()]) for name, own in widths.items()]
