"""The linear algebra of `evidence`.

Each target's weights are a block of their own. The curvature is stored as `[rows, weights]`:
column j holds weight j's entries with the weights of its block, so that it follows growth.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from wardround.learning.curvature import gauss_newton
from wardround.learning.inputs.batch import Batch
from wardround.learning.network import Network
from wardround.models.basis.module import GAIN
from wardround.strategy import Store

FAMILIES = {"linear": -4, "curve": -6, "modifier": -6, "pair": -7, "step": -8, "last step": -9}
"""The log of a term's prior variance before any data, relative to the noise's."""
BIAS, HISTORY, LOGITS = 2.0, 1.5, 1.5
"""The same for the bias; and what is added for inputs from the target's history, and for labels."""
FAMILY_FREEDOM, INPUT_FREEDOM = 1.5, 1.0
"""How far the evidence is expected to move those logs: standard deviations."""
ITERATIONS = 8
SURPRISE = 0.2
"""A label that the model ruled out has a steep loss and no curvature, so its quadratic would
promise a boundless gain. Curvature is taken with this share of probability on the true label."""
PAST = ("last", "summary", "change", "last label")


@dataclass(frozen=True)
class Block:
    """A target's weights. The log of one's prior variance is `base` plus its tags' levels."""

    target: int
    weights: Tensor
    base: Tensor
    tags: Tensor
    """`[weights, tags]`: how often each weight carries each tag."""
    freedom: Tensor

    def __len__(self) -> int:
        return len(self.weights)


@dataclass(frozen=True)
class Posterior:
    sums: Store
    """Over all stages so far."""
    mode: Tensor
    stiffness: Tensor
    """The diagonal of the precision."""


_BLOCKS: WeakKeyDictionary[Network, list[Block]] = WeakKeyDictionary()


def blocks_of(network: Network) -> list[Block]:
    assert network.traits.terms
    if network not in _BLOCKS:
        terms: dict[int, dict[int, Any]] = {}
        for i, (output, *meaning) in enumerate(network.traits.terms.meanings()):
            terms.setdefault(network.shape.targets[output], {})[i] = meaning
        _BLOCKS[network] = [_block(network, target, terms[target]) for target in sorted(terms)]
    return _BLOCKS[network]


def _block(network: Network, target: int, terms: dict[int, tuple[str, tuple[int, ...]]]) -> Block:
    """Builds a block, tagged by family and input: an input that matters one way may in others."""
    roles, places, base = network.shape.roles, dict[object, int](), []
    rows, columns = [], []
    for row, (family, inputs) in enumerate(terms.values()):
        own: list[object] = [] if family == "bias" else [family]
        level = BIAS if family == "bias" else FAMILIES[family]
        if family in ("step", "last step"):
            own.append("steps")
        elif inputs:
            own += inputs[1:] if family == "modifier" else inputs
            own += [(family, inputs[0])] * (family != "pair")
            past = family != "pair" and roles[inputs[-1]] in PAST
            own, level = own + ["history"] * past, level + HISTORY * past
        level += 0 if family in ("bias", "linear") else -2 * math.log(GAIN)
        base.append(level + (0 if network.objective.quadratic else LOGITS))
        rows += [row] * len(own)
        columns += [places.setdefault(tag, len(places)) for tag in own]
    tags = torch.zeros(len(terms), len(places), dtype=torch.float64)
    tags[rows, columns] = 1
    freedom = [FAMILY_FREEDOM if tag in (*FAMILIES, "steps") else INPUT_FREEDOM for tag in places]
    weights = torch.tensor(list(terms))
    return Block(target, weights, tags.new_tensor(base), tags, tags.new_tensor(freedom))


def likelihood_sums(network: Network, weights: Tensor, data: Batch) -> Store:
    """H and H w - g of a site's examples, each weighted by `data.measured`."""
    blocks, point = blocks_of(network), weights.double()
    curvature = point.new_zeros(max(map(len, blocks)), len(point))
    force = -gauss_newton.gradient(network, weights, data)
    places = [block.weights.to(point.device) for block in blocks]
    grams = [point.new_zeros(len(block), len(block)) for block in blocks]
    network = copy.copy(network)
    network.objective = network.objective.surprised(SURPRISE)
    rooted = replace(data, measured=data.measured.sqrt())
    for jacobian in gauss_newton.jacobians(network, weights, rooted):
        by_target = jacobian.split(network.objective.roots_by_target)
        for block, own, gram in zip(blocks, places, grams, strict=True):
            rows = by_target[block.target].flatten(0, 1)
            rows = (rows if len(blocks) == 1 else rows.index_select(1, own)).double()
            gram.addmm_(rows.T, rows)
    for own, gram in zip(places, grams, strict=True):
        curvature[: len(own), own] = gram
        force[own] += gram @ point[own]
    return {"curvature": curvature, "force": force}


def posterior(
    network: Network, weights: Tensor, earlier: Store, stage: Store, caution: float
) -> Posterior:
    """Solves for the posterior from the sums of this stage and earlier ones (of fewer weights)."""
    sums = {name: x + earlier.get(name, 0) for name, x in stage.items() if name != "curvature"}
    sums |= {"curvature": stage["curvature"].clone(), "known": weights.isfinite()}
    mode, stiffness = torch.zeros_like(weights), torch.zeros_like(weights)
    for block in blocks_of(network):
        own = block.weights
        if "known" in earlier:
            rows = earlier["known"][own].nonzero()
            sums["curvature"][rows, own] += earlier["curvature"][: len(rows), own]
        curvature, force = sums["curvature"][: len(own), own], sums["force"][own]
        count, squares = sums[f"count {block.target}"], sums[f"squares {block.target}"]
        noise = (count, squares) if network.objective.quadratic else None
        variance, found = _fit(block, curvature, force, noise, caution)
        if noise is None:  # A Newton step is trusted for about one logit per example.
            step = found - weights[own]
            length = (step @ stage["curvature"][: len(own), own] @ step / count.clamp(min=1)).sqrt()
            found = weights[own] + step / length.clamp(min=1)
        mode[own], stiffness[own] = found.float(), (curvature.diagonal() + 1 / variance).float()
    return Posterior(sums, mode, stiffness)


def _fit(
    block: Block,
    curvature: Tensor,
    force: Tensor,
    noise: tuple[Tensor, Tensor] | None,
    caution: float,
) -> tuple[Tensor, Tensor]:
    """Fits prior variances to the evidence by joint MacKay updates, and returns them and the mode.

    The evidence's slope in a weight's log variance is (size - determined) / 2, where `determined`
    is the share of the weight that the data fixes, and `size` its square in prior units.
    """
    levels, tags = torch.zeros_like(block.freedom), block.tags
    for iteration in range(ITERATIONS + 1):
        scale = ((block.base + tags @ levels) / 2).clamp(max=8).exp()
        precision = curvature * scale * scale[:, None]
        precision.diagonal().add_(1)
        root = torch.linalg.cholesky(precision)
        scaled = torch.cholesky_solve((scale * force)[:, None], root)[:, 0]
        if iteration == ITERATIONS:
            break
        determined, size = 1 - torch.cholesky_inverse(root).diagonal(), scaled**2 / caution
        if noise:
            count, squares = noise
            left = (squares - scaled @ (scale * force)).clamp(min=1e-6 * float(squares) + 1e-30)
            size = size * count / left
        slope = tags.T @ (size - determined) / 2 - levels / block.freedom**2
        bend = (tags.T * (size + determined) / 4) @ tags + (block.freedom**-2).diag()
        levels += torch.linalg.solve(bend, slope).clamp(-2, 2)
    return scale**2, scale * scaled
