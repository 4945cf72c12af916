"""The diagonal Fisher information, exact for each example."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import grad

from wardround.learning.devices import fresh
from wardround.learning.inputs.batch import Batch
from wardround.learning.layers import Dense, Norm
from wardround.learning.losses.objective import Objective
from wardround.learning.network import FORWARD_VALUES, Network

Size = Callable[[Tensor], Tensor]


def diagonal_fisher(network: Network, weights: Tensor, data: Batch) -> Tensor:
    """The sum over examples of `E[(d log p(y | x) / d weight) ** 2]`, with y drawn from the model.

    For a score this is the squared Jacobian of the output. It does not depend on a batch size.
    """
    return _summed(network, weights, data, torch.square)


def output_sensitivity(network: Network, weights: Tensor, data: Batch) -> Tensor:
    """The sum over examples of `|d |outputs| ** 2 / d weight|`."""
    other = copy.copy(network)
    other.objective = _OutputNorm()
    return _summed(other, weights, data, torch.abs)


class _OutputNorm(Objective):
    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        return outputs.square().sum(-1)

    def roots(self, outputs: Tensor, batch: Batch) -> Iterator[Tensor]:
        yield 2 * outputs


def _summed(network: Network, weights: Tensor, data: Batch, size: Size) -> Tensor:
    """Sums the gradients' `size` over examples and roots. `size` must distribute over products."""
    total = fresh(weights).zero_()
    rows = max(2 * FORWARD_VALUES // max(data.inputs.shape[1], 512), 1)
    for start in range(0, len(data), rows):
        batch = data[start : start + rows]
        if batch.galleries and network.traits.examples_apart:
            for part in network.pieces(batch):
                _add_by_block(network, weights, part, total, size)
        elif not _add_by_layer(network, weights, batch, total, size):
            for gradients in example_gradients(network, weights, batch):
                total += size(gradients).sum((0, 1))
    return total


def layer_signals(
    network: Network, weights: Tensor, batch: Batch
) -> dict[str, tuple[Tensor, Tensor]] | None:
    """Each dense layer's inputs `[examples, in]` and output gradients `[roots, examples, out]`.

    An example's gradient for the layer is their outer product. That holds only when every weight
    belongs to a dense layer that sees each example once; for other modules the answer is None.
    """
    leaves = network.bind(weights)
    layers = {m: n for n, m in network.module.named_modules() if type(m) in (Dense, nn.Linear)}
    if sum(len([*layer.parameters()]) for layer in layers) != len(leaves):
        return None
    outputs, calls = network.recorded(batch, layers)
    used = sorted(id(p) for layer, _, _ in calls for p in layer.parameters())
    if used != sorted(map(id, leaves)) or any(x.shape[:-1] != (len(batch),) for _, x, _ in calls):
        return None
    ends = [output for _, _, output in calls]
    gradients = [
        torch.autograd.grad(outputs, ends, root, retain_graph=True, materialize_grads=True)
        for root in network.objective.roots(outputs.detach(), batch)
    ]
    return {
        f"{layers[layer]}.".lstrip("."): (inputs, torch.stack([g[i] for g in gradients]))
        for i, (layer, inputs, _) in enumerate(calls)
    }


def _add_by_block(
    network: Network, weights: Tensor, batch: Batch, total: Tensor, size: Size
) -> None:
    """Adds the gradients' sizes to `total`, where each row of each layer is of one example."""
    network.bind(weights)
    parts = network.layout.split(total)
    layers = {m: n for n, m in network.module.named_modules() if f"{n}.weight" in parts}
    outputs, calls = network.recorded(batch, layers)
    calls = [call for call in calls if len(call[1])]
    for root in network.objective.roots(outputs.detach(), batch):
        ends = [output for _, _, output in calls]
        found = torch.autograd.grad(outputs, ends, root, retain_graph=True, materialize_grads=True)
        for (layer, x, _), g in zip(calls, found, strict=True):
            parts[f"{layers[layer]}.weight"] += _weight_sizes(layer, x, g, size)
            if (bias := parts.get(f"{layers[layer]}.bias")) is not None:
                bias += size(g.reshape(*g.shape[:2], -1).sum(2)).sum(0)


def _weight_sizes(layer: nn.Module, x: Tensor, g: Tensor, size: Size) -> Tensor:
    """The sum over rows of the size of the weight's gradient, from the input and the output's."""
    if isinstance(layer, Norm):
        scaled = nn.functional.batch_norm(x, layer.running_mean, layer.running_var)
        return size((scaled * g).reshape(*g.shape[:2], -1).sum(2)).sum(0)
    if not isinstance(layer, nn.Conv2d | nn.Conv3d):
        return size(g).T @ size(x)
    # Each row is a group of one large convolution.
    rows, (outputs, *rest) = len(x), layer.weight.shape
    gradient: Any = grad.conv2d_weight if x.dim() == 4 else grad.conv3d_weight
    x, g = x.flatten(0, 1)[None], g.flatten(0, 1)[None]
    each: Tensor = gradient(x, (rows * outputs, *rest), g, layer.stride, layer.padding, 1, rows)
    return size(each.reshape(rows, outputs, *rest)).sum(0)


def _add_by_layer(
    network: Network, weights: Tensor, batch: Batch, total: Tensor, size: Size
) -> bool:
    signals = layer_signals(network, weights, batch)
    parts = network.layout.split(total)
    for prefix, (inputs, gradients) in (signals or {}).items():
        squares = size(gradients).sum(0)
        parts[f"{prefix}weight"].addmm_(squares.T, size(inputs))
        if f"{prefix}bias" in parts:
            parts[f"{prefix}bias"].add_(squares.sum(0))
    return signals is not None


def example_gradients(network: Network, weights: Tensor, data: Batch) -> Iterator[Tensor]:
    """Yields per-example gradients in blocks of `[roots, examples, weights]`, for any module.

    One that stacks takes each example as a site of its own; any other takes them one by one.
    """
    network.module.eval()
    size = min(max(2**21 // len(weights), 1), 256) if network.stacks else 1
    for rows in torch.arange(len(data)).split(size):
        leaves = network.bind(weights.repeat(len(rows), 1) if network.stacks else weights)
        batch = data[rows[:, None] if network.stacks else rows]
        outputs = network(batch)
        gradients = (
            torch.autograd.grad(outputs, leaves, root, retain_graph=True, materialize_grads=True)
            for root in network.objective.roots(outputs.detach(), batch)
        )
        flat = ([x.reshape(len(rows), -1) for x in own] for own in gradients)
        yield torch.stack([torch.cat(own, 1) for own in flat])
