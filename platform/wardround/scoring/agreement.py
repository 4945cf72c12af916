"""Measures how well graders agree, however few of the items each has seen."""

from typing import Literal

import numpy as np
import pandas as pd

Level = Literal["nominal", "ordinal", "interval"]


def agreement(labels: pd.DataFrame, level: Level, centre: float | None = None) -> pd.DataFrame:
    """Measures agreement from `unit, grader, value`, in a row for `all` graders and one for each.

    `agreement` is the share of two graders' labels of one unit that are equal. `alpha` is
    Krippendorff's, at this `level` of measurement. `bias` is a grader's
    mean difference from the others. A comparison has no side, so its values have a known `centre`.
    A grader who labelled a unit twice counts with the mean.
    """
    counts, ordered = labels["grader"].value_counts().sort_index(), level != "nominal"
    repeats = labels.groupby(["unit", "grader"])["value"]
    rows = (repeats.mean() if ordered else repeats.min()).reset_index()
    rows = rows[rows.duplicated("unit", keep=False)]
    value, unit = rows["value"], rows.groupby("unit")["value"]
    others = unit.transform("size") - 1
    same = (rows.groupby(["unit", "value"])["value"].transform("size") - 1) / others
    bias = value - (unit.transform("sum") - value) / others
    if level == "ordinal":  # His ordinal distance is that between two values' mean ranks.
        value = value.rank()
        unit = value.groupby(rows["unit"])
    if ordered:
        off = value - unit.transform("mean")
        distance = (off**2 + unit.transform("var", ddof=0)) * (others + 1) / others
        chance = 2 * value.var() if centre is None else 2 * ((value - centre) ** 2).mean()
    else:
        distance = 1 - same
        chance = 1 - ((value.map(value.value_counts()) - 1) / (len(value) - 1)).mean()
    each = pd.DataFrame({"agreement": same, "alpha": 1 - distance / (chance or np.nan)})
    each["bias"] = bias if ordered and centre is None else np.nan
    table = each.groupby(rows["grader"]).mean().reindex(counts.index).assign(labels=counts)
    whole = each.mean().to_frame("all").T.assign(bias=np.nan, labels=len(labels))
    table = pd.concat([whole, table]).rename_axis("grader").reset_index()
    return table[["grader", "labels", "agreement", "alpha", "bias"]]
