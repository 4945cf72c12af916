"""Chooses the pairs from which a model would learn most."""

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import Integers
from wardround.learning.losses.pairwise import information

DIRECTIONS = 32


def main_directions(features: Tensor) -> Tensor:
    """The features' leading principal components, scaled to a mean square length of one."""
    left, sizes, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    main: Tensor = (left * sizes)[:, :DIRECTIONS]
    return main / main.square().sum(1).mean().sqrt().clamp(min=1e-12)


def most_informative(
    features: Tensor, severity: Tensor, known: Integers, candidates: Integers, count: int
) -> Integers:
    """Chooses pairs by greedy D-optimal design for the last layer, under Bradley-Terry.

    A pair is worth p (1 - p) x' S x, where x is the difference of its features and S the
    posterior covariance after the `known` pairs and those chosen so far. So it is close in
    severity, and unlike the pairs before it. Only pairs of the least compared items compete: an
    encoder learns from variety, and the design alone keeps coming back to a few outliers.
    """

    def rows(pairs: Integers) -> Tensor:
        first, second = torch.tensor(pairs).T
        worth = information((severity[first] - severity[second]).double(), "bradley-terry")
        return (features[first] - features[second]) * worth.sqrt()[:, None]

    seen, open_ = rows(known), rows(candidates)
    covariance = torch.linalg.inv(seen.T @ seen + torch.eye(features.shape[1]))
    gains, chosen = ((open_ @ covariance) * open_).sum(1), []
    ends = torch.tensor(candidates)
    uses = torch.tensor(np.bincount(known.ravel(), minlength=len(features))).float()
    for _ in range(min(count, len(candidates))):
        used = (uses[ends[:, 0]] + uses[ends[:, 1]]).where(gains.isfinite(), torch.inf)
        chosen.append(best := int(gains.where(used == used.min(), -torch.inf).argmax()))
        uses[ends[best]] += 1
        step = covariance @ open_[best] / (1 + gains[best]).sqrt()
        covariance -= torch.outer(step, step)
        gains -= (open_ @ step).square()
        gains[best] = -torch.inf
    return candidates[np.array(chosen, np.int64)]
