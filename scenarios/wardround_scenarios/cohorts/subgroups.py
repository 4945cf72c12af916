"""The groups by which a comparison breaks its results down. They never reach a model."""

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.study import Study
from wardround_scenarios.tables import cells
from wardround_scenarios.tables.reading import Table
from wardround_scenarios.tables.variables import Features

FEW, MOST, MOST_UNASKED = 6, 200, 3


def read_subgroups(table: Table, study: Study, features: Features) -> dict[str, np.ndarray]:
    """Each row's group, per column. A column of many numbers is cut into thirds."""
    names = study.data.subgroups
    if names is None:
        pairs = zip(features.category_names, features.levels, strict=True)
        names = [name for name, levels in pairs if 1 < len(levels) <= FEW][:MOST_UNASKED]
    groups = {}
    for name in names:
        header = table.column(name, "data.subgroups")
        words = cells.words(table, header)
        many = len(words.keys) > FEW and header not in features.category_names
        if many and cells.holds_numbers(table, header):
            values = cells.numbers(table, [header], "Or take it out of data.subgroups.")[:, 0]
            low, high = np.nanquantile(values, [1 / 3, 2 / 3])
            labels = [f"1. up to {low:.4g}", f"2. up to {high:.4g}", f"3. over {high:.4g}"]
            labels.append("missing")
            codes = np.where(np.isnan(values), 3, np.searchsorted([low, high], values))
        elif len(words.keys) > MOST:
            raise InputError(f"data.subgroups: '{name}' has over {MOST} values. Group them first.")
        else:
            spelled = zip(words.keys, words.spellings, strict=True)
            labels, codes = [x if key else "missing" for key, x in spelled], words.codes
        groups[name] = pd.Series(labels).to_numpy(object)[codes]
    return groups
