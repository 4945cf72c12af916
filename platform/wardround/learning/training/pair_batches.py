"""Batches for comparisons: a few items at a time, with all the comparisons between them.

Items are shuffled into groups of half a batch, and a step takes the comparisons between two
groups. All 4,950 pairs of 100 items then cost 700 encodings instead of 9,900. Where comparisons
are sparse, a step takes as many such pairs of groups as fit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray

from wardround.learning.devices import sent
from wardround.learning.losses.pairwise import Pairs
from wardround.learning.training.batches import Rows, Timetable


@dataclass(frozen=True)
class SiteLabels:
    """A site's labels and comparisons in one stage. Items are numbered from the site's first."""

    votes: NDArray[np.float64]
    """Per item, its class labels."""
    places: Rows
    """`[pairs, 2]`"""
    wins: NDArray[np.float64]

    @property
    def labels(self) -> float:
        return float(self.votes.sum() + self.wins.sum())


Step = tuple[Rows, NDArray[np.float64], Rows, NDArray[np.float64]]
"""Items and their shares of the loss; pairs, by their places there, and their wins' shares."""


def draw_pair_batches(
    given: SiteLabels,
    size: int,
    random: np.random.Generator,
    epochs: int | None,
    steps: int | None,
) -> list[Step]:
    """Draws batches with each pair once an epoch. Their mean loss is the mean over all labels."""
    passes = range(epochs or steps or 1)
    drawn = (step for _ in passes for step in _epoch(given, max(size, 2), random))
    return list(islice(drawn, None if epochs else steps))


def _epoch(given: SiteLabels, size: int, random: np.random.Generator) -> Iterator[Step]:
    items = len(given.votes)
    alone = np.setdiff1d(np.arange(items), given.places)
    places = np.vstack([given.places, np.column_stack([alone, alone])])
    wins = np.vstack([given.wins, np.zeros((len(alone), 2))])
    groups = np.sort((random.permutation(items) // (size if items <= size else size // 2))[places])
    blocks, block = np.unique(groups[:, 0] * items + groups[:, 1], return_inverse=True)
    block = random.permutation(len(blocks))[block]
    step_of, steps, room = [], 0, 0
    for needed in np.bincount(np.unique(block[:, None] * items + places) // items).tolist():
        steps, room = (steps, room - needed) if needed <= room else (steps + 1, size - needed)
        step_of.append(steps - 1)
    step = np.array(step_of)[block]
    appearances = np.bincount(np.unique(step[:, None] * items + places) % items)
    # An item without a class label has no loss of its own, but a share of 0 would mean padding.
    scale = steps / given.labels
    shares = scale * np.maximum(given.votes, 1) / appearances
    order = np.argsort(step, kind="stable")
    for own in np.split(order, np.cumsum(np.bincount(step))[:-1]):
        rows, within = np.unique(places[own], return_inverse=True)
        yield rows, shares[rows], within, scale * wins[own]


def pair_timetable(
    drawn: Sequence[Sequence[Step]], firsts: Sequence[int], device: torch.device
) -> Timetable:
    """Builds the timetable of sites ordered from most steps to fewest, with items from `firsts`."""
    size, most = (max(len(step[part]) for own in drawn for step in own) for part in (0, 2))
    lead = len(drawn[0]), len(drawn)
    rows, shares = np.zeros((*lead, size), np.int64), np.zeros((*lead, size), np.float32)
    places, wins = np.zeros((*lead, most, 2), np.int64), np.zeros((*lead, most, 2), np.float32)
    wholes: list[np.ndarray] = [rows, shares, places, wins]
    for site, own in enumerate(drawn):
        for step, parts in enumerate(own):
            for whole, part in zip(wholes, parts, strict=True):
                whole[step, site, : len(part)] = part
    rows += np.array(firsts)[:, None]
    weights, *pairs = (sent(torch.from_numpy(x), device) for x in wholes[1:])
    sizes, steps = (shares > 0).sum(-1), [*map(len, drawn)]
    return Timetable(torch.from_numpy(rows), weights, sizes, steps, Pairs(*pairs))
