"""Split-conformal prediction intervals, from histograms of the sites' absolute errors."""

import numpy as np

from wardround.scenario.examples import Floats, Integers

LEVEL = 0.9
EDGES = 2.0 ** (np.arange(-20 * 64, 12 * 64) / 64)
"""Upper ends of the bins, in units of the target's scale; each is 1% above the one before."""
ENOUGH = 9
"""The fewest errors whose largest is a 90% bound."""


def error_histogram(errors: Floats) -> Integers:
    """`[targets, bins]` from scaled errors `[examples, targets]`, of which NaN is not measured."""
    bins = [np.searchsorted(EDGES[:-1], abs(own[~np.isnan(own)])) for own in errors.T]
    return np.stack([np.bincount(own, minlength=len(EDGES)) for own in bins])


def half_widths(histogram: Integers) -> Floats:
    """Per target, the ceil(0.9 (n + 1))-th smallest of its n errors, or else the largest."""
    below = histogram.cumsum(1)
    n = below[:, -1:]
    rank = np.minimum(np.ceil(LEVEL * (n + 1) - 1e-9), n)
    return np.where(n[:, 0] > 0, EDGES[(below >= rank).argmax(1)], np.nan)
