"""A site's answers that are particular to a study with comparisons."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import SCORED, Examples
from wardround.federation import records
from wardround.federation.privacy import screening
from wardround.federation.site.workspace import Workspace
from wardround.learning.losses.objective import Batch
from wardround.learning.losses.pairwise import Graded, Pairs
from wardround.payloads import Payload

Contexts = Sequence[records.Context]


def weighed(space: Workspace, node: int, weights: Tensor, data: Batch) -> Batch:
    """The site's training examples, with what their labels are worth to a Fisher."""
    objective = space.network.objective
    if not isinstance(objective, Graded):
        return data
    judged = space.judged(node)
    pairs = Pairs(
        torch.tensor(judged.places, device=weights.device), weights.new_tensor(judged.wins)
    )
    precisions = objective.precisions(space.network.outputs(weights, data), pairs)
    return replace(data, worth=torch.stack([weights.new_tensor(judged.votes), precisions], 1))


def head_sums(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """Over one split's labelled examples so far: the Gram matrix of heads and label, and counts."""
    for context in contexts:
        _, batch, heads = _heads(space, context, request, request.facts["split"], space.stage)
        known = batch.measured[:, 0] > 0
        rows, labels = torch.cat([heads, batch.truth.double()], 1)[known], batch.start.shape[1]
        counts = batch.truth[known, 0].bincount(minlength=labels) if labels else torch.zeros(0)
        yield Payload({}, {"gram": rows.T @ rows, "counts": counts})


def order_pairs(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """Per scored split: the judgments, ties aside, that the severities agree with; and all."""
    for context in contexts:
        comparisons, sums = space.hosted.sites[context.node_id].comparisons, []
        assert comparisons
        for split in SCORED:
            examples, _, heads = _heads(space, context, request, split, None)
            (places, wins), severity = comparisons.among(examples.rows), heads[:, 1].cpu().numpy()
            first = np.heaviside(severity[places[:, 0]] - severity[places[:, 1]], 0.5)
            wins = wins * (screening.patients(examples.people[places]) >= space.hosted.study.fewest)
            sums.append([(wins * np.column_stack([first, 1 - first])).sum(), wins.sum()])
        yield Payload({"sums": sums})


def _heads(
    space: Workspace, context: records.Context, request: Payload, split: str, stages: int | None
) -> tuple[Examples, Batch, Tensor]:
    examples = Examples.join(space.hosted.sites[context.node_id].streams[split][:stages])
    batch, objective = space.encoder.batch(examples), space.network.objective
    assert isinstance(objective, Graded)
    outputs = space.network.outputs(space.load(request), batch)
    return examples, batch, objective.heads(outputs, batch)
