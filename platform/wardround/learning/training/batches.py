"""Draws the examples that each site takes in each step of a round."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardround.learning.devices import sent
from wardround.learning.losses.pairwise import Pairs

Rows = NDArray[np.int64]


def draw(
    rows: range, size: int, random: np.random.Generator, epochs: int | None, steps: int | None
) -> Rows:
    """One site's batches `[steps, size]`, padded with -1.

    An epoch takes each row once and may end in a short batch. Counted steps are always full,
    and run on through reshuffled rows; a site smaller than a batch uses all its rows each step.
    """
    count = len(rows)
    size = min(size, count)
    passes = epochs or -(-(steps or 1) * size // count)
    order = np.full((passes, -(-count // size) * size if epochs else count), -1)
    for one in order:
        one[:count] = random.permutation(count) + rows.start
    return (order if epochs else order.ravel()[: (steps or 1) * size]).reshape(-1, size)


@dataclass(frozen=True)
class Timetable:
    """The batches of a stack of sites, ordered from most steps to fewest."""

    rows: Tensor
    """`[steps, sites, size]`, on the host."""
    shares: Tensor
    """Each row's share in its batch's mean loss; 0 for padding."""
    sizes: Rows
    """`[steps, sites]`: each batch's rows. Its padding comes after them."""
    steps: list[int]
    pairs: Pairs | None = None
    """With comparisons: each batch's, along the same first two axes."""

    @classmethod
    def of(cls, batches: Sequence[Rows], device: torch.device) -> "Timetable":
        rows = np.full((len(batches[0]), len(batches), max(b.shape[1] for b in batches)), -1)
        for site, own in enumerate(batches):
            rows[: len(own), site, : own.shape[1]] = own
        real = rows >= 0
        shares = (real / np.maximum(real.sum(-1, keepdims=True), 1)).astype(np.float32)
        # Padding repeats a row of the same batch, so no site ever touches another's rows.
        rows = np.where(real, rows, rows[..., :1])
        tensors = torch.from_numpy(rows), sent(torch.from_numpy(shares), device)
        return cls(*tensors, real.sum(-1), [len(own) for own in batches])
