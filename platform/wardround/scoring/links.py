"""Calibrates a solved model's probabilities, by choosing among links from logits to them.

A link scales the logits' distances from the largest, and bends the far ones in, since real labels
are seldom as sure as normal ones. That never changes the likeliest label. A forecast's link also
has shares of the fitted indicators and of the starting forecast, which know of rare jumps. Any
other link may blend in a simpler model's logits, which are better where the true ones are linear.
Sites sum each link's loss, so the choice takes one message.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

EDGE = 0.02
"""Fitted indicators bend towards zero at about this probability."""
TRAINING_WORTH = 200.0
"""Beside validation examples, all training examples together count as this many at most."""


def candidates(forecasts: bool) -> Tensor:
    """`[links, 5]`: the logits' scale, where they bend, and the three shares."""
    axes: list[list[float]] = [
        [2 ** (x / 2) for x in range(-7, 6)],
        [2, 8, 1000],
        [0],
        [1],
        [0, 0.5, 1],
    ]
    if forecasts:
        axes = [
            [0, 0.125, 0.25, 0.5, 1],
            [2, 1000],
            [0, 0.25, 0.5, 0.75, 1, 1.25],
            [0, 0.25, 0.5, 1],
            [0],
        ]
    return torch.cartesian_prod(*(torch.tensor(x).double() for x in axes))


def log_probabilities(
    links: Tensor, logits: Tensor, start: Tensor, linear: Tensor | None
) -> Tensor:
    """One target's `[links, examples, labels]`, from blended logits. A forecast has `linear`."""
    scale, bend, indicated, started, _ = links.to(logits.device).T[..., None, None]
    best = (logits + start if linear is None else logits).amax(-1, keepdim=True)
    total = started * start - bend * (scale * (best - logits).clamp(min=0) / bend).log1p()
    if linear is not None:
        fitted = pad(logits - logits.mean(-1, keepdim=True), (1, 0), value=1) @ linear.to(logits)
        total = total + indicated * (softplus(fitted / EDGE) + EDGE).log()
    return total.log_softmax(-1)


def left_out(logits: Tensor, own: Tensor, leverage: Tensor) -> Tensor:
    """About what a training example's logits would be without it. `own` are its label's."""
    return (logits - logits.mean(-1, keepdim=True) - leverage * own) / (1 - leverage)


def blended(earlier: Tensor, new: Tensor) -> Tensor:
    """Adds training losses, which end in their count. Older models' fade as new examples come."""
    return new + earlier * (earlier[:, -1:] / (earlier + new)[:, -1:]).nan_to_num(0)


def chosen(train: Tensor, validation: Tensor, forecasts: bool) -> Tensor:
    """Each target's best link. With few examples, that is near the discriminant as it stands."""
    links = candidates(forecasts)
    worth = (TRAINING_WORTH / train[:, -1:]).clamp(max=1).where(validation[:, -1:] > 0, 1)
    doubt = (
        (links[:, 0] + links[:, 2]).clamp(min=1e-3).log().square() + 0.1 / links[:, 1] - links[:, 4]
    )
    losses: Tensor = (worth * train + validation)[:, :-1] + doubt
    best, stride = losses.argmin(1), int((links[:, 0] == links[0, 0]).sum())
    found = links[best]
    if not forecasts:  # A parabola through the neighbouring scales finds the best one between.
        around = (best[:, None] + stride * torch.arange(-1, 2)).clamp(0, len(links) - 1)
        before, here, after = losses.gather(1, around).T
        shift = ((before - after) / (2 * (before + after - 2 * here))).nan_to_num(0)
        inner = (best >= stride) & (best < len(links) - stride)
        found[:, 0] *= (links[stride, 0] / links[0, 0]) ** (shift * inner)
    return found
