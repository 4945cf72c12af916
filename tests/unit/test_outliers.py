import numpy as np
import pytest

from wardround.examples.outliers import wild
from wardround.examples.survey import Survey, _sums, alike

USUAL = np.random.default_rng(0).normal(size=(60, 1))


@pytest.mark.parametrize(
    "values, count",
    [
        (np.vstack([USUAL, [[9999]]]), 1),
        (np.vstack([USUAL, [[-999]] * 6]), 6),
        (np.exp(2 * USUAL), 0),
        (np.array([[0.3], [-9999]]), 1),
        (np.vstack([USUAL, [[12]]]), 0),
        (USUAL + 500, 0),
        (np.vstack([0 * USUAL, [[400]]]), 0),
    ],
    ids=[
        "a typo",
        "a repeated code",
        "a skewed column",
        "at a tiny site",
        "a long tail",
        "another unit",
        "a rare event",
    ],
)
def test_only_a_value_far_from_the_study_and_from_its_site_is_wild(values, count):
    assert wild(values, np.zeros(1), np.ones(1)).sum() == count


def test_under_the_privacy_rule_a_survey_does_not_give_an_unusual_value_away():
    found = []
    for value in 500, 9999:
        sums = _sums(np.vstack([USUAL, [[value]]]))
        found.append(Survey(61, sums, sums, [], [], 0, []).without_unusual(5).numbers)
    assert np.array_equal(*found)


def test_pixels_are_alike_and_measurements_are_not():
    random = np.random.default_rng(0)
    pixels = random.normal(100, 150, (200, 80)).clip(0, 255)
    measured, counts = random.normal(size=(200, 80)), random.poisson(np.arange(80) / 20, (200, 80))
    assert (
        alike(np.hstack([pixels, measured]), [*range(160)]).tolist() == [True] * 80 + [False] * 80
    )
    assert not alike(counts * 1.0, [*range(80)]).any()
