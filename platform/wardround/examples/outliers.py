"""Finds wild values, such as a mistyped 9999: those far beyond the range of all the others."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from wardround.examples.arrays import Examples, Floats

FEWEST = 5
"""Fewer values than this have no range of their own."""
TRIMMED, APART = 50, 8
"""One in `TRIMMED` values at each end, and at least one, may be wild. So may one in `APART` if they
lie beyond a gap of `WILD` ranges, as a repeated code does."""
USUAL, WILD = 2.0, 6.0
"""A column's range counts as at least its centre plus or minus `USUAL` scales. A value is left out
of training if it is more than `WILD` such ranges outside."""


def inner_range(values: NDArray[np.floating]) -> tuple[Floats, Floats]:
    """Each column's lowest and highest value once its ends are trimmed; NaN if it has too few."""
    count, columns = (~np.isnan(values)).sum(0), np.arange(values.shape[1])
    if len(values) < FEWEST:
        return count * np.nan, count * np.nan
    ordered, cut = np.sort(values, axis=0), np.maximum(count // TRIMMED, 1)
    depth = np.minimum(np.arange(max(len(values) // APART, 1) + 1)[:, None], count // APART)
    lows, highs = (ordered[np.maximum(x, 0), columns] for x in (depth, count - 1 - depth))
    for ends, opposite in (lows, highs[-1]), (highs, lows[-1]):
        ranges = abs(ends[1:] - opposite)
        gaps = (abs(np.diff(ends, axis=0)) > WILD * ranges) & (ranges > 0)
        cut = np.maximum(cut, (gaps * depth[1:]).max(0))
    low, high = ordered[cut, columns], ordered[count - 1 - cut, columns]
    return np.where(count < FEWEST, np.nan, low), np.where(count < FEWEST, np.nan, high)


def outside(
    values: NDArray[np.floating], low: Floats, high: Floats, ranges: float
) -> NDArray[np.bool_]:
    """Marks the values more than so many ranges outside. A mostly constant column has none."""
    margin = np.where(high > low, ranges * (high - low), np.inf)
    return np.asarray((values < low - margin) | (values > high + margin))


def wild(values: NDArray[np.floating], centre: Floats, scale: Floats) -> NDArray[np.bool_]:
    """Marks the values that are far from both the study's scale and the site's other values.

    The first keeps a small site from losing a high value that is real, and the second keeps a site
    or a stage that differs from the rest. A one is never wild: it may be a rare flag.
    """
    low, high = centre - USUAL * scale, centre + USUAL * scale
    marks = np.zeros(values.shape, bool)
    ends = np.stack(
        [np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)]
    )
    if len(values) and len(own := np.flatnonzero(outside(ends, low, high, WILD).any(0))):
        lowest, highest = inner_range(part := values[:, own])
        far = outside(part, np.fmin(low[own], lowest), np.fmax(high[own], highest), WILD)
        marks[:, own] = far & (lowest != highest) & (part != 1)
    return marks


def blanked(examples: Examples, numbers: NDArray[np.bool_], targets: NDArray[np.bool_]) -> Examples:
    """Returns the examples with the marked numbers and targets missing."""
    if not (numbers.any() or targets.any()):
        return examples
    return replace(
        examples,
        numbers=np.where(numbers, np.float32(np.nan), examples.numbers),
        targets=np.where(targets, np.nan, examples.targets),
    )
