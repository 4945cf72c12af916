"""Bins of forecasts under a minimum of patients."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from wardround.scoring.tallies import grouped


@given(st.integers(0, 1000), st.integers(2, 6))
def test_each_bin_of_forecasts_has_enough_patients_and_keeps_their_order(seed, fewest):
    random = np.random.default_rng(seed)
    chance, people, cells = random.random(80), random.integers(0, 25, 80), np.arange(80) % 2
    table = pd.DataFrame({"cell": cells, "who": people, "own": chance})
    table["bin"] = grouped(chance, cells, people, fewest)
    assert table.groupby(["cell", "bin"])["who"].nunique().min() >= fewest
    assert table.sort_values("own").groupby("cell")["bin"].is_monotonic_increasing.all()
