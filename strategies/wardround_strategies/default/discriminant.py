"""From a regression on the labels' indicators to their logits, by linear discriminant analysis.

The largest fitted indicator is a poor guide where labels outnumber the features, since one that
lies between others never wins. So the fitted values are themselves classified, as by Hastie, Buja
and Tibshirani (1995). That needs only the same sums.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from wardround_strategies.default.posterior import Fit, Responses

UNSEEN = 1e-3
"""The count of a label that graders named, but that no training example has."""


@dataclass(frozen=True)
class Discriminant:
    logits: Tensor
    """`[columns, labels]`"""
    own: Tensor
    """`[labels, labels]`: the logits where the fitted indicators are exactly a label's."""
    linear: Tensor
    """`[1 + labels, labels]`: from a one and the centred logits back to the fitted indicators."""


def dimensions(counts: Tensor) -> float:
    """How many independent responses the indicators of labels with these counts are worth."""
    shares = counts / counts.sum().clamp(min=1e-30)
    covariance = shares.diag() - shares.outer(shares)
    return float((covariance.trace() ** 2 / covariance.square().sum()).nan_to_num(1).clamp(min=1))


def discriminant(gram: Tensor, y: Responses, fitted: Fit) -> Discriminant:
    """Models the fitted values as normal within each label, as they would be for new examples."""
    total = gram[0, 0].clamp(min=1e-30)
    counts = y.moments[0].clamp(min=UNSEEN)
    shares, centre = counts / counts.sum(), gram[0] / total
    mean = fitted.mean.clone()
    mean[0] -= centre @ mean
    agreement = y.moments.T @ mean / total / shares.sqrt() / shares.sqrt()[:, None]
    fits, directions = torch.linalg.eigh((agreement + agreement.T) / 2)
    # Each direction gives the labels scores of variance one. Its fit is what their forecasts share.
    scores = directions / shares.sqrt()[:, None]
    mean, h = mean @ scores, max(fitted.leverage - y.effect / float(total), 0)
    within = ((mean * (gram @ mean)).sum(0) / total - fits.square()).clamp(min=0)
    # Left out, an example would lose the share h of its fit that comes from its own label. The
    # directions bear that in proportion: sorting has already made the weak ones seem weaker. Only
    # those that fit less than chance would are left out.
    lost = h * fits.sum() / fits.square().sum().clamp(min=1e-30)
    apart = fits * (1 - lost).clamp(min=0) / (1 - h) * (fits / (h + 1e-12)).clamp(0, 1).square()
    within = within / (1 - h) ** 2 + 1e-4 * fits.abs() + 1e-12
    scores = scores - shares @ scores
    slopes = (scores * apart / within).T
    offsets = shares.log() - (scores.square() * apart.square() / within).sum(1) / 2
    slopes, offsets = slopes - slopes.mean(1, keepdim=True), offsets - offsets.mean()
    logits = mean @ slopes
    logits[0] += offsets
    back = torch.linalg.pinv(slopes, rtol=1e-6) @ (scores * shares[:, None]).T
    return Discriminant(
        logits, scores @ slopes + offsets, torch.cat([(shares - offsets @ back)[None], back])
    )
