"""The one training loop: a round of local steps for a stack of sites.

With `Shrink` terms it is dual averaging, restarted each round. A site adds its steps to a dual
point, reads its weights off that point by a proximal step, and returns the dual point. The server
merges those and thresholds once, so the shared model is sparse and is not shrunk twice.

Nothing in a step waits for a GPU: `devices` says how.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from wardround.learning.devices import fresh
from wardround.learning.inputs.batch import Batch
from wardround.learning.network import Network
from wardround.learning.training.batches import Timetable
from wardround.learning.training.gradients import ExtraLoss, Gradients
from wardround.learning.training.instruments import instruments
from wardround.learning.training.optimisers import Optimiser
from wardround.learning.training.proximal import Regulariser

SITE_NEWTON_STEPS = 2
"""A site's weights only say where the next gradient is taken; the server's step is exact."""

Correction = Callable[[Tensor, Tensor], None]
"""Changes the gradients `[sites, size]` in place, given the weights."""


@dataclass(frozen=True)
class Trained:
    """The result of a round's local training, with one row per site."""

    weights: Tensor
    """The weights; with `Shrink` terms, the dual points."""
    reach: Tensor | None
    """With `Shrink` terms: the sum of the steps' reaches, per site or per weight."""
    losses: Tensor
    """`[steps, sites]`: each batch's mean loss before its step, and 0 after a site's last."""


def train(
    network: Network,
    start: Tensor,
    data: Batch,
    timetable: Timetable,
    optimiser: Optimiser,
    regulariser: Regulariser,
    correct: Correction | None = None,
    held: Tensor | None = None,
    extra: ExtraLoss | None = None,
) -> Trained:
    """Trains each site of the timetable from the same `start`. Weights that are `held` keep it."""
    network.module.train()
    settings, free = optimiser.settings, None if held is None else (~held).to(start.dtype)
    sites, averaging = len(timetable.steps), regulariser.shrinks and settings.rate > 0
    weights = fresh(start.expand(sites, -1)).copy_(start)
    dual = fresh(weights).copy_(start) if averaging else weights
    flat = None if settings.plain and not correct else fresh(weights)
    reach = start.new_zeros(sites, 1 if settings.name == "sgd" or not averaging else len(start))
    losses = start.new_zeros(len(timetable.rows), sites)
    gone, active = 0.0, 0
    fixed = None if held is None else start * held
    with instruments().around_steps():
        for step in range(len(timetable.rows)):
            if not active or timetable.steps[active - 1] <= step:
                active = sum(steps > step for steps in timetable.steps)
                now, moved = weights[:active], dual[:active]
                gradients = Gradients(network, now, extra)
                parts = gradients.parts(moved if flat is None else flat[:active])
            length: Tensor | float = settings.rate
            if flat is None:
                losses[step, :active] = gradients.add(parts, -settings.rate, data, timetable, step)
            else:
                flat[:active].zero_()
                losses[step, :active] = gradients.add(parts, 1.0, data, timetable, step)
                if correct:
                    correct(now, flat[:active])
                if free is not None:
                    flat[:active].mul_(free)
                length = optimiser.step(moved, now, flat[:active])
            if averaging:
                reach[:active] += length
                far = (gone := gone + length) if isinstance(length, float) else reach[:active]
                if step + 1 < len(timetable.rows):
                    regulariser.step(moved, far, now, SITE_NEWTON_STEPS)
            elif regulariser.pulls and settings.rate:
                regulariser.step(now, length, now, SITE_NEWTON_STEPS)
            if free is not None and fixed is not None:  # Several times faster than `where`.
                torch.addcmul(fixed, now, free, out=now)
    return Trained(dual, reach if averaging else None, losses)


def sharpness(network: Network, start: Tensor, data: Batch, timetable: Timetable) -> Tensor:
    """Per site, the largest curvature of its first batch's loss, by power iteration."""
    network.module.train()
    weights = start.expand(len(timetable.steps), -1).clone()
    gradients = Gradients(network, weights)
    grad = partial(torch.autograd.grad, inputs=gradients.leaves, materialize_grads=True)
    slope = grad(gradients.losses(data, timetable, 0).sum(), create_graph=True)
    direction = torch.arange(len(start), device=start.device).cos().expand_as(weights).clone()
    parts, norm = gradients.parts(direction), direction.norm(dim=1, keepdim=True)
    for _ in range(6):
        direction /= norm.clamp(min=1e-30)
        along = torch.stack([(g * part).sum() for g, part in zip(slope, parts, strict=True)]).sum()
        torch._foreach_copy_(parts, grad(along, retain_graph=True))
        norm = direction.norm(dim=1, keepdim=True)
    return torch.flatten(norm)
