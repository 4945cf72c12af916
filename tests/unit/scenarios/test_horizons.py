"""Which visit a forecast at a fixed horizon is for."""

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

import wardround
from helpers import (
    COLUMNS,
)


@given(st.sets(st.integers(0, 60), min_size=2, max_size=9), st.integers(1, 30), st.integers(0, 40))
def test_a_horizon_takes_the_nearest_later_visit_within_the_window(weeks, horizon, window):
    horizon += 0.25  # No two visits are then equally near.
    weeks |= {100, 100 + horizon}
    table = pd.DataFrame({"id": 1, "clinic": "a", "week": list(weeks), "score": 1.0})
    task = {"predict": "horizon", "horizons": [horizon], "window": window}
    data = COLUMNS | {"table": table, "features": []}
    index = wardround.check(
        wardround.Study(data=data, task=task, split={"test": 0, "validation": 0})
    ).index
    misses = {(a, b): abs(b - a - horizon) for a in weeks for b in weeks if b > a}
    ranked = sorted(misses, key=misses.get, reverse=True)
    assert dict(index[["from_time", "time"]].to_numpy()) == {
        a: b for a, b in ranked if misses[a, b] <= window
    }
