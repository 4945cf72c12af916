"""The Gauss-Newton curvature of the loss, whole or as Kronecker factors."""

from collections.abc import Iterator

import torch
from torch import Tensor

from wardround.learning.curvature.fisher import example_gradients, layer_signals
from wardround.learning.inputs.batch import Batch
from wardround.learning.network import Network

VALUES = 2**22
"""Entries of the Jacobian that are in memory at once."""


def jacobians(network: Network, weights: Tensor, data: Batch) -> Iterator[Tensor]:
    """Yields Jacobians `[roots, examples, weights]`, whose rows j give the curvature sum(j j')."""
    rows = max(VALUES // max(len(weights) * network.objective.outputs, 1), 16)
    for start in range(0, len(data), rows):
        batch = data[start : start + rows]
        signals = layer_signals(network, weights, batch)
        if signals is None:
            yield from example_gradients(network, weights, batch)
            continue
        roots = len(next(iter(signals.values()))[1])
        jacobian = weights.new_empty(roots, len(batch), len(weights))
        parts = network.layout.split(jacobian)
        for prefix, (inputs, gradients) in signals.items():
            torch.mul(gradients[..., None], inputs[:, None], out=parts[f"{prefix}weight"])
            if f"{prefix}bias" in parts:
                parts[f"{prefix}bias"].copy_(gradients)
        yield jacobian


def full_curvature(network: Network, weights: Tensor, data: Batch) -> Tensor:
    """The Gauss-Newton matrix `[weights, weights]`, summed over the examples, in float64."""
    total = weights.new_zeros(len(weights), len(weights), dtype=torch.float64)
    for jacobian in jacobians(network, weights, data):
        rows = jacobian.flatten(0, 1).double()
        total.addmm_(rows.T, rows)
    return total


def kronecker_factors(
    network: Network, weights: Tensor, data: Batch, widest: int
) -> dict[str, tuple[Tensor, Tensor]]:
    """The Kronecker factors of each dense layer up to `widest`: sums of a a' and of g g'.

    a is a one followed by the layer's inputs, and g the gradient at its outputs. Their Kronecker
    product over the number of examples approximates the layer's curvature (Martens and Grosse).
    """
    factors: dict[str, tuple[Tensor, Tensor]] = {}
    rows = max(VALUES // max(data.inputs.shape[1], 512), 16)
    for start in range(0, len(data), rows):
        signals = layer_signals(network, weights, data[start : start + rows]) or {}
        for prefix, (inputs, gradients) in signals.items():
            if max(inputs.shape[1], gradients.shape[2]) <= widest:
                a = torch.nn.functional.pad(inputs, (1, 0), value=1).double()
                g = gradients.flatten(0, 1).double()
                aa, gg = factors.get(prefix, (0, 0))
                factors[prefix] = a.T @ a + aa, g.T @ g + gg
    return factors


def gradient(network: Network, weights: Tensor, data: Batch) -> Tensor:
    """The gradient of the loss summed over the examples, in float64."""
    total, leaves = torch.zeros_like(weights, dtype=torch.float64), network.bind(weights)
    network.module.eval()
    for batch in network.pieces(data):
        loss = network.objective.loss(network(batch), batch).sum()
        found = torch.autograd.grad(loss, leaves, materialize_grads=True)
        total += torch.cat([g.flatten() for g in found])
    return total
