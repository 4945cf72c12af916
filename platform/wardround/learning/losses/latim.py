"""LaTiM's self-supervised losses on pairs of consecutive visits. They need no labels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from wardround.learning.inputs.batch import Batch
from wardround.learning.model import Dynamics

FIXED_MONTHS = 3


def spans(mode: str, ahead: Tensor, change: Tensor, month: float, draws: Tensor) -> Tensor:
    """Returns how far after and before the later visit the two views lie, as `[pairs, 2]`.

    Their sum is the paper's delta. Aligned, it is 12 / 365 years times the absolute change of the
    grade per year; where that is zero or unknown, three months. `draws` are uniform, `[pairs, 2]`.
    """
    delta = torch.full_like(ahead, FIXED_MONTHS * month)
    if mode == "unaligned":
        delta = 2 * delta * draws[:, 0]
    elif mode == "aligned":
        year = 12 * month
        rate: Tensor = change.abs() / (ahead / year)
        delta = torch.where(rate > 0, rate * 12 / 365 * year, delta)
    delta = torch.minimum(delta, 0.99 * ahead)
    return torch.stack([delta * draws[:, 1], delta * (1 - draws[:, 1])], 1)


@dataclass(frozen=True)
class Contrast:
    """The SimCLR loss: NT-Xent between two moments of one trajectory.

    `truth` holds their spans, which like all times are on the host.
    """

    temperature: float

    def __call__(self, module: Dynamics, batch: Batch, real: Tensor) -> Tensor:
        timeline, origin, ahead = batch.place()
        state = module.state(timeline, origin, alone=True)
        lengths = torch.cat([ahead + batch.truth[..., 0], ahead - batch.truth[..., 1]], -1)
        twice = torch.cat([origin, origin], -1), torch.cat([state, state], -2)
        views, count = normalize(module.advance(timeline, *twice, lengths), dim=-1), ahead.shape[-1]
        itself = torch.eye(2 * count, dtype=torch.bool, device=views.device)
        other = torch.cat([real, real], -1).unsqueeze(-2) & ~itself
        similarity: Tensor = views @ views.mT / self.temperature
        paired = similarity.diagonal(count, -2, -1)
        rivals = similarity.masked_fill(~other, -1e9).logsumexp(-1)
        return (rivals[..., :count] + rivals[..., count:]) / 2 - paired


@dataclass(frozen=True)
class Bootstrap:
    """The BYOL loss. `truth` holds the moving average's states at the earlier and later visit."""

    backward: bool
    centre: bool

    def __call__(self, module: Dynamics, batch: Batch, real: Tensor) -> Tensor:
        timeline, origin, ahead = batch.place()
        earlier, later = batch.truth.chunk(2, -1)
        directions = [(origin, ahead, later), (origin + 1, -ahead, earlier)][: 1 + self.backward]
        loss = earlier.new_zeros(ahead.shape)
        for visit, length, target in directions:
            state = module.state(timeline, visit, alone=True)
            state = module.advance(timeline, visit, state, length)
            loss = loss + (self._unit(state, real) - self._unit(target, real)).square().sum(-1)
        return loss

    def _unit(self, states: Tensor, real: Tensor) -> Tensor:
        if self.centre:
            share = (real / real.sum(-1, keepdim=True)).unsqueeze(-1)
            states = states - (states * share).sum(-2, keepdim=True)
        return normalize(states, dim=-1, eps=1e-4)


def state_sums(states: Tensor) -> Tensor:
    """The Gram matrix of a one and the states' directions, which adds over sites."""
    rows = nn.functional.pad(normalize(states, dim=-1), (1, 0), value=1).double()
    return rows.T @ rows


def diversity(sums: Tensor) -> tuple[float, float]:
    """The directions' variance, from 0 (collapsed) to 1, and the dimensions that it spans."""
    mean = sums[0, 1:] / sums[0, 0]
    values = torch.linalg.eigvalsh(sums[1:, 1:] / sums[0, 0] - mean.outer(mean)).clamp(min=1e-30)
    return float(values.sum()), float(torch.special.entr(values / values.sum()).sum().exp())
