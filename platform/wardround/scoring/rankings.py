"""Ranks items from their comparisons alone. `win` is 1 if the first won, 0.5 for a tie, else 0."""

import numpy as np

from wardround.examples.arrays import Floats, Integers

ELO_START, ELO_STEP, ELO_SCALE = 1500.0, 32.0, 400.0
PRIOR = 0.1
"""The precision of a strength's Gaussian prior, which keeps an unbeaten item's finite."""


def elo(first: Integers, second: Integers, win: Floats, items: int) -> Floats:
    """The items' Elo ratings after the comparisons, taken in order."""
    ratings = [ELO_START] * items
    for a, b, won in zip(first.tolist(), second.tolist(), win.tolist(), strict=True):
        step = ELO_STEP * (won - 1 / (1 + 10 ** ((ratings[b] - ratings[a]) / ELO_SCALE)))
        ratings[a], ratings[b] = ratings[a] + step, ratings[b] - step
    return np.array(ratings)


def bradley_terry(first: Integers, second: Integers, win: Floats, items: int) -> Floats:
    """The items' maximum a posteriori Bradley-Terry strengths, in logits."""
    from scipy.optimize import minimize
    from scipy.special import expit

    pairs, pair = np.unique(first * items + second, return_inverse=True)
    (a, b), won, played = np.divmod(pairs, items), np.bincount(pair, win), np.bincount(pair)

    def loss(strengths: Floats) -> tuple[float, Floats]:
        d = strengths[a] - strengths[b]
        slope = played * expit(d) - won
        value = (played * np.logaddexp(0, d) - won * d).sum() + PRIOR * (strengths**2).sum() / 2
        slopes = np.bincount(a, slope, items) - np.bincount(b, slope, items)
        return value, slopes + PRIOR * strengths

    options = {"ftol": 1e-14, "gtol": 1e-6, "maxiter": 2000}
    found = minimize(loss, np.zeros(items), jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x)
