"""Splits a site's examples into a stage's curricula, and measures how hard each is."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wardround.federation.messages import Difficulty, Rank, Train
from wardround.federation.privacy.chain import Draft
from wardround.federation.site.handlers import Contexts, Drafts, handles
from wardround.federation.site.workspace import Pack, Workspace
from wardround.learning.inputs.batch import Batch

THUMBNAIL, SAMPLE = 4, 512


def deal(
    truth: np.ndarray, number: int, labels: bool, random: np.random.Generator
) -> list[np.ndarray]:
    """Deals the rows into curricula, in turn and in the order of the target.

    Each gets every label: one with too few rows to go round lends them to several.
    """
    order = np.lexsort([random.random(len(truth)), truth])
    parts = [order[first::number] for first in range(number)]
    for group in [order[truth[order] == x] for x in np.unique(truth)] if labels else [order]:
        for i, part in enumerate(parts if len(group) < number else ()):
            if not np.isin(group, part).any():
                parts[i] = np.append(part, group[i % len(group)])
    return parts


def round_examples(space: Workspace, nodes: Sequence[int], request: Train) -> Pack:
    """The training examples that a round is for."""
    pack, number, chosen = space.pack("train"), request.curricula, request.curriculum
    if number is None or chosen is None:
        return pack
    return pack.take({node: _curricula(space, node, number)[chosen] for node in nodes})


@handles(Rank)
def rank(space: Workspace, contexts: Contexts, request: Rank) -> Drafts[Difficulty]:
    data = (pack := space.pack("train")).data
    for context in contexts:
        parts = _curricula(space, context.node_id, request.curricula)
        samples = [torch.from_numpy(x[:: -(-len(x) // SAMPLE)]) for x in parts]
        examples = np.array([*map(len, parts)])
        losses = examples * [difficulty(data[rows]) for rows in samples]
        reply = Difficulty(torch.from_numpy(examples), torch.from_numpy(losses))
        yield Draft(reply, partial(map, pack.people.take, parts), "curricula of")


def difficulty(batch: Batch) -> float:
    """A ridge regression's mean leave-one-out loss, on the inputs and on tiny copies of images."""
    x = torch.cat([batch.inputs, *_thumbnails(batch)], 1).double()
    y = (batch.truth * batch.measured).double()
    if not batch.truth.is_floating_point():
        labels = functional.one_hot(batch.truth, batch.start.shape[1])
        y = (labels * batch.measured[..., None]).sum(1).double()
    kernel = x @ x.T / max(x.shape[1], 1) + 1
    inverse = torch.linalg.inv(kernel + torch.eye(len(x), device=x.device))
    return float((inverse @ y / inverse.diagonal()[:, None]).square().sum(1).mean())


def _thumbnails(batch: Batch) -> Iterator[Tensor]:
    for form, gallery in enumerate(batch.galleries):
        assert batch.pictures is not None
        numbers, small = batch.pictures[:, form], []
        for part in numbers.clamp(min=0).split(32):
            images = gallery.load(part)
            small.append(functional.interpolate(images, THUMBNAIL, mode="area").flatten(1))
        yield torch.cat(small) * (numbers >= 0)[:, None].to(gallery.device)


def _curricula(space: Workspace, node: int, number: int) -> list[np.ndarray]:
    pack = space.pack("train")
    own, labels = pack.rows[node], space.outcome.labelled
    truth = pack.data.truth[own.start : own.stop, 0].cpu().numpy()
    return [own.start + x for x in deal(truth, number, labels, space.random(node, "curricula"))]
