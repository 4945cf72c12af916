"""Prediction intervals, from histograms of the sites' absolute errors."""

from statistics import NormalDist

import numpy as np

from wardround.examples.arrays import Floats, Integers

LEVEL = 0.9
NORMAL = NormalDist().inv_cdf((1 + LEVEL) / 2)
"""The half-width for normal errors, in standard deviations."""
EDGES = 2.0 ** (np.arange(-20 * 64, 12 * 64) / 64)
"""Upper ends of the bins, in units of the target's scale; each is 1% above the one before."""
ENOUGH = 30
"""Fewer validation errors than this come from so few patients that they may all be lucky."""
TRAINING_WORTH = 100
"""The validation errors that a solved model's own are worth."""
DOUBT = 2.0
"""The standard errors by which validation errors must contradict a solved model's own."""


def error_histogram(errors: Floats) -> Integers:
    """Counts scaled errors `[examples, targets]` into `[targets, bins]`. NaN is not measured."""
    bins = [np.searchsorted(EDGES[:-1], abs(own[~np.isnan(own)])) for own in errors.T]
    return np.stack([np.bincount(own, minlength=len(EDGES)) for own in bins])


def rescaled(histograms: Integers, ratios: Floats) -> Integers:
    """The histograms `[..., bins]` of the same errors times these ratios. Zero stays zero."""
    shifts = np.log2(ratios.clip(1e-12)) / np.log2(EDGES[1] / EDGES[0])
    *which, bins = np.nonzero(histograms)
    moved, found = bins + shifts[*which].round().astype(int) * (bins > 0), np.zeros_like(histograms)
    np.add.at(found, (*which, moved.clip(0, len(EDGES) - 1)), histograms[*which, bins])
    return found


def as_if_normal(errors: Floats) -> Floats:
    """Replaces the errors by as many normal quantiles, scaled by their root mean square."""
    blurred = np.full(errors.shape, np.nan)
    for own, out in zip(errors.T, blurred.T, strict=True):
        if n := len(known := own[~np.isnan(own)]):
            shape = [NormalDist().inv_cdf(0.5 + (i + 1) / (n + 1) / 2) for i in range(n)]
            out[:n] = np.sqrt((known**2).mean()) * np.array(shape)
    return blurred


def calibrate(train: Integers, validation: Integers) -> Floats:
    """Half-widths from validation errors; with few of those, no less than the training errors'."""
    widths, scarce = half_widths(validation), validation.sum(1) < ENOUGH
    return np.where(scarce, np.fmax(widths, half_widths(train)), widths)


def checked(train: Integers, inflation: Floats, validation: Integers) -> Floats:
    """Half-widths from the many training errors, inflated to those of new examples.

    They move towards the validation errors' by the number of those, and further if those clearly
    miss too often or too seldom.
    """
    own, theirs, n = half_widths(train) * inflation, half_widths(validation), validation.sum(1)
    excess = (validation * (own[:, None] < EDGES)).sum(1) - (1 - LEVEL) * n
    share = 1 - DOUBT**2 * LEVEL * (1 - LEVEL) * n / np.maximum(excess**2, 1e-9)
    moved = own * (theirs / own) ** share.clip(n / (n + TRAINING_WORTH))
    return np.where(np.isnan(own), theirs, np.where(n > 0, moved, own))


def half_widths(histogram: Integers) -> Floats:
    """Each target's half-width: the 0.9 (n + 1)-th smallest of its n errors, or else the largest.

    A fractional rank is interpolated: rounding it up would cover too much in a small cohort.
    """
    below = histogram.cumsum(1)
    n = below[:, -1]
    rank = np.minimum(LEVEL * (n + 1), n)
    low, high = (EDGES[(below >= r(rank)[:, None]).argmax(1)] for r in (np.floor, np.ceil))
    return np.where(n > 0, low + (high - low) * (rank % 1), np.nan)
