"""Handlers of the requests that only a study with comparisons sends."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import SCORED, Examples
from wardround.federation.messages import Heads, ModelRequest, Order, Ordered, SumHeads
from wardround.federation.privacy import screening
from wardround.federation.privacy.chain import Draft
from wardround.federation.site.handlers import Contexts, Drafts, handles
from wardround.federation.site.workspace import Workspace
from wardround.learning.inputs.batch import Batch
from wardround.learning.losses.pairwise import Pairs


def with_label_worth(space: Workspace, node: int, weights: Tensor, data: Batch) -> Batch:
    """Adds to a site's training examples the weights that their labels have in a Fisher."""
    if not (objective := space.network.objective.graded):
        return data
    given = space.site_labels(node)
    places = torch.tensor(given.places, device=weights.device)
    pairs = Pairs(places, weights.new_tensor(given.wins))
    precisions = objective.precisions(space.network.outputs(weights, data), pairs)
    return replace(data, worth=torch.stack([weights.new_tensor(given.votes), precisions], 1))


@handles(SumHeads)
def head_sums(space: Workspace, contexts: Contexts, request: SumHeads) -> Drafts[Heads]:
    for context in contexts:
        _, batch, heads = _heads(space, context.node_id, request, request.split, space.stage)
        known = batch.measured[:, 0] > 0
        rows, labels = torch.cat([heads, batch.truth.double()], 1)[known], batch.start.shape[1]
        counts = batch.truth[known, 0].bincount(minlength=labels) if labels else torch.zeros(0)
        yield Draft(Heads(rows.T @ rows, counts))


@handles(Order)
def order_pairs(space: Workspace, contexts: Contexts, request: Order) -> Drafts[Ordered]:
    def ordered(splits: list[tuple[int, list[float]]], fewest: int) -> Ordered:
        return Ordered([sums if patients >= fewest else [0.0, 0.0] for patients, sums in splits])

    for context in contexts:
        comparisons, splits = space.hosted.sites[context.node_id].comparisons, []
        assert comparisons
        for split in SCORED:
            examples, _, heads = _heads(space, context.node_id, request, split, None)
            (places, wins), severity = comparisons.among(examples.rows), heads[:, 1].cpu().numpy()
            first = np.heaviside(severity[places[:, 0]] - severity[places[:, 1]], 0.5)
            sums = [(wins * np.column_stack([first, 1 - first])).sum(), wins.sum()]
            splits.append((screening.patients(examples.people[places]), sums))
        yield Draft(ordered(splits, 0), coarse=partial(ordered, splits))


def _heads(
    space: Workspace, node: int, request: ModelRequest[Any], split: str, stages: int | None
) -> tuple[Examples, Batch, Tensor]:
    examples = Examples.join(space.hosted.sites[node].streams[split][:stages])
    batch, objective = space.encoder.batch(examples), space.network.objective.graded
    assert objective
    outputs = space.network.outputs(space.load(request), batch)
    return examples, batch, objective.heads(outputs, batch)
