"""Chooses the pairs from which a model would learn most."""

import numpy as np
import torch
from torch import Tensor, nn

from wardround.examples.arrays import Integers
from wardround.learning.layers import Dense
from wardround.learning.losses.objective import Batch
from wardround.learning.losses.pairwise import information
from wardround.learning.network import Network

DIRECTIONS = 32


@torch.no_grad()
def last_features(network: Network, weights: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """The outputs, and the main directions of what the output layers read, scaled."""
    read: dict[nn.Module, list[Tensor]] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if output.shape[1:] == (network.shape.outputs,):
            read.setdefault(layer, []).append(inputs[0])

    layers = (x for x in network.module.modules() if isinstance(x, Dense | nn.Linear))
    hooks = [layer.register_forward_hook(record) for layer in layers]
    outputs = network.outputs(weights, batch)
    for hook in hooks:
        hook.remove()
    parts = [x for x in map(torch.cat, read.values()) if len(x) == len(batch)]
    features = torch.cat(parts or [outputs], 1).double()
    left, sizes, _ = torch.linalg.svd(features - features.mean(0), full_matrices=False)
    main = (left * sizes)[:, :DIRECTIONS]
    return outputs, main / main.square().sum(1).mean().sqrt().clamp(min=1e-12)


def most_informative(
    features: Tensor, severity: Tensor, known: Integers, candidates: Integers, count: int
) -> Integers:
    """Greedy D-optimal design for the last layer, under Bradley-Terry.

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
    ends, uses = (
        torch.tensor(candidates),
        torch.tensor(np.bincount(known.ravel(), minlength=len(features))).float(),
    )
    for _ in range(min(count, len(candidates))):
        used = (uses[ends[:, 0]] + uses[ends[:, 1]]).where(gains.isfinite(), torch.inf)
        chosen.append(best := int(gains.where(used == used.min(), -torch.inf).argmax()))
        uses[ends[best]] += 1
        step = covariance @ open_[best] / (1 + gains[best]).sqrt()
        covariance -= torch.outer(step, step)
        gains -= (open_ @ step).square()
        gains[best] = -torch.inf
    return candidates[np.array(chosen, np.int64)]
