"""Tests of equivalence, and what would settle a difference, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import ttost_paired

from wardround.scoring.inference import Sample, infer, standard_errors
from wardround.scoring.power import p_within, shortfall, splits_needed


def with_moments(mean, spread, splits=8):
    draws = np.random.default_rng(0).normal(size=splits)
    return Sample(pd.Series(mean + spread * (draws - draws.mean()) / draws.std(ddof=1)))


@given(st.integers(0, 999), st.floats(0.1, 2))
def test_independent_splits_give_schuirmanns_test(seed, margin):
    a, b = np.random.default_rng(seed).normal(size=(2, 9))
    apart = Sample(pd.Series(a)) - Sample(pd.Series(b))
    assert p_within(apart, 0, margin) == pytest.approx(ttost_paired(a, b, -margin, margin)[0])


@pytest.mark.parametrize(("size", "level"), [(0.2, 0.05), (0.5, 0.05), (0.5, 0.01)])
def test_independent_splits_needed_are_the_t_tests(size, level):
    expected = TTestPower().solve_power(size, alpha=level, power=0.8)
    assert splits_needed(with_moments(size, 1), 0, 0, level) == pytest.approx(expected, abs=1.5)


def test_that_many_splits_show_equivalence_four_times_in_five():
    splits = int(splits_needed(with_moments(0, 1), 0, 0.5, 0.05))
    draws = np.random.default_rng(1).normal(size=(1000, splits))
    shown = [p_within(Sample(pd.Series(x)), 0, 0.5) < 0.05 for x in draws]
    assert np.mean(shown) == pytest.approx(0.8, abs=0.04)


def test_splits_that_share_patients_cannot_settle_what_more_patients_would():
    found = with_moments(0.5, 1)
    assert np.isnan(splits_needed(found, 0.25, 0, 0.05))
    larger = with_moments(0.5, shortfall(found, 0.25, 0, 0.05) ** -0.5)
    effect = 0.5 / standard_errors(larger, 0.25)[0].item() / 8**0.5
    assert TTestPower().power(effect, 8, 0.05) == pytest.approx(0.8, abs=0.02)


def test_the_patients_error_with_more_splits_is_as_foreseen():
    random = np.random.default_rng(0)
    errors = random.normal(size=5000)

    def over(splits):
        people = [np.flatnonzero(random.random(5000) < 0.2) for _ in range(splits)]
        shares = [errors[own] / len(own) for own in people]
        return Sample.of(pd.Series([*map(sum, shares)]), people, shares)

    foreseen, found = standard_errors(over(2), 0.25, 20), standard_errors(over(20), 0.25)
    assert foreseen[0][-1] == pytest.approx(found[0][-1], rel=0.05)


def test_the_mean_of_one_method_twice_is_that_method():
    one = Sample(pd.Series([1.0, 2.0, 4.0]), pd.Series([0.5, -2.0, 1.5]))
    assert infer(Sample.mean_of([one, one]), 0.25) == infer(one, 0.25)
