"""Split-conformal prediction intervals, from histograms of the sites' absolute errors."""

from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from wardround.examples.arrays import Floats, Integers

LEVEL = 0.9
EDGES = 2.0 ** (np.arange(-20 * 64, 12 * 64) / 64)
"""Upper ends of the bins, in units of the target's scale; each is 1% above the one before."""
ENOUGH = 30
"""Fewer validation errors than this come from so few patients that they may all be lucky."""


def error_histogram(errors: Floats) -> Integers:
    """Counts scaled errors `[examples, targets]` into `[targets, bins]`. NaN is not measured."""
    bins = [np.searchsorted(EDGES[:-1], abs(own[~np.isnan(own)])) for own in errors.T]
    return np.stack([np.bincount(own, minlength=len(EDGES)) for own in bins])


def as_if_normal(errors: Floats) -> Floats:
    """Replaces the errors by as many normal quantiles, scaled by their root mean square."""
    blurred = np.full(errors.shape, np.nan)
    for own, out in zip(errors.T, blurred.T, strict=True):
        if n := len(known := own[~np.isnan(own)]):
            shape = [NormalDist().inv_cdf(0.5 + (i + 1) / (n + 1) / 2) for i in range(n)]
            out[:n] = np.sqrt((known**2).mean()) * np.array(shape)
    return blurred


def calibrate(histogram: Callable[[str], Integers]) -> Floats:
    """Half-widths from validation errors; with few of those, no less than the training errors'."""
    errors = histogram("validation")
    widths, scarce = half_widths(errors), errors.sum(1) < ENOUGH
    if scarce.any():
        widths[scarce] = np.fmax(widths, half_widths(histogram("train")))[scarce]
    return widths


def half_widths(histogram: Integers) -> Floats:
    """Each target's half-width: the 0.9 (n + 1)-th smallest of its n errors, or else the largest.

    A fractional rank is interpolated: rounding it up would cover too much in a small cohort.
    """
    below = histogram.cumsum(1)
    n = below[:, -1]
    rank = np.minimum(LEVEL * (n + 1), n)
    low, high = (EDGES[(below >= r(rank)[:, None]).argmax(1)] for r in (np.floor, np.ceil))
    return np.where(n > 0, low + (high - low) * (rank % 1), np.nan)
