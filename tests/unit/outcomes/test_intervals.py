"""Intervals from histograms of errors."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from wardround.scoring import intervals


@given(st.integers(9, 400), st.integers(0, 99))
def test_interval_widths_are_the_conformal_order_statistic_to_one_percent(n, seed):
    errors = np.random.default_rng(seed).standard_t(3, (n, 1))
    halves = intervals.error_histogram(errors[:4]) + intervals.error_histogram(errors[4:])
    exact = np.quantile(abs(errors), 0.9, method="weibull")
    assert exact <= intervals.half_widths(halves)[0] <= exact * 1.011
