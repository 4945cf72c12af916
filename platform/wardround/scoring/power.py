"""Tests that a difference is too small to matter, and says what would settle one that is open."""

from bisect import bisect_left

import numpy as np
from scipy.special import stdtr, stdtrit

from wardround.scoring.inference import Sample, standard_errors

POWER = 0.8
MOST_SPLITS = 10_000


def p_within(sample: Sample, overlap: float | None, margin: float) -> float:
    """The p-value of two one-sided tests (Schuirmann, 1987), against a mean beyond the margin."""
    errors, freedoms = standard_errors(sample, overlap)
    room = margin - abs(sample.values.mean())
    return float(stdtr(freedoms, -room / errors).max()) if len(errors) else np.nan


def shortfall(
    sample: Sample, overlap: float | None, margin: float, level: float, splits: int | None = None
) -> float:
    """The factor by which the variance must fall to settle a mean, if it is truly as it was found.

    It is settled once a test at this level has enough power to tell it from zero, or to put it
    within the margin. Variances fall in proportion to the patients.
    """
    (errors, freedoms), size = standard_errors(sample, overlap, splits), abs(sample.values.mean())
    apart = size / (stdtrit(freedoms, 1 - level / 2) + stdtrit(freedoms, POWER))
    # Either of the one-sided tests may fail, so each is allowed half of the failures.
    close = (margin - size) / (stdtrit(freedoms, 1 - level) + stdtrit(freedoms, (1 + POWER) / 2))
    wanted = np.maximum(apart, close)
    return float((errors / wanted).max() ** 2) if len(errors) and wanted.all() else np.nan


def splits_needed(sample: Sample, overlap: float | None, margin: float, level: float) -> float:
    """How many splits in all would settle a mean. NaN if none would, since they share patients."""
    counts = range(len(sample.values) + 1, MOST_SPLITS + 1)
    place = bisect_left(
        counts, True, key=lambda n: shortfall(sample, overlap, margin, level, n) <= 1
    )
    return counts[place] if place < len(counts) else np.nan
