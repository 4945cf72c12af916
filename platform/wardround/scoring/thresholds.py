"""Turns severities into grades or scores, from sums over labelled examples."""

import numpy as np
from scipy.optimize import nnls

from wardround.examples.arrays import Floats

FAINT = 1e-3
"""A head that the labels do not favour keeps this slope, so that its ranking still shows."""
FEWEST = 10
"""With fewer validation labels than this, training labels join them."""


def fit_thresholds(gram: Floats, counts: Floats | None) -> Floats:
    """Fits a map `[3, labels]` from a one and both heads to logits; without `counts`, to a score.

    `gram` is that of (1, severity, class head, label). The label is regressed on the heads, with
    no slope below zero. Given a grade, that fit is taken to be normal about a straight line, which
    puts one threshold between each two grades and never changes the order of two items.
    """
    n = max(gram[0, 0], 1)
    mean = gram[0, 1:] / n
    covariance = gram[1:, 1:] / n - np.outer(mean, mean)
    spreads = np.sqrt(covariance.diagonal().clip(0))
    spreads = np.where(spreads > 1e-6 * abs(mean) + 1e-12, spreads, np.inf)
    correlation = covariance / np.outer(spreads, spreads)
    root = np.linalg.cholesky(correlation[:2, :2] + np.eye(2) / n)
    shares = np.maximum(nnls(root.T, np.linalg.solve(root, correlation[:2, 2]))[0], FAINT)
    unit = spreads[2] if np.isfinite(spreads[2]) else 1.0
    slopes = shares * unit / spreads[:2]
    centred = np.append(-slopes @ mean[:2], slopes)
    if counts is None:
        return np.asarray(centred + np.array([mean[2], 0, 0]))[:, None]
    variance = float(slopes @ covariance[:2, :2] @ slopes)
    rise = max(float(slopes @ covariance[:2, 2]) / unit**2, FAINT * np.sqrt(variance) / unit)
    noise = max(variance - (rise * unit) ** 2, variance / n, 1e-300)
    centres = rise * (np.arange(len(counts)) - mean[2])
    logits = np.outer(centred, centres / noise)
    logits[0] += np.log(counts + 0.5) - centres**2 / (2 * noise)
    return logits
