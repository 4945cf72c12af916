"""A site's answers to the messages that evaluate. Only sums and histograms leave it."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import SCORED, Examples
from wardround.federation import records
from wardround.federation.privacy.screening import UNCUT
from wardround.federation.site.workspace import Workspace
from wardround.learning.losses.objective import Softmax
from wardround.learning.losses.pairwise import Graded
from wardround.payloads import Payload
from wardround.scoring.intervals import as_if_normal, error_histogram
from wardround.scoring.spread import error_sums
from wardround.scoring.tallies import Scorer


def validation_sums(
    space: Workspace, contexts: Sequence[records.Context], weights: Tensor
) -> dict[int, list[float]]:
    """Per site, over the stage's validation examples: loss, examples, right labels, labels."""
    pack, sums = space.pack("validation").part([c.node_id for c in contexts]), np.zeros((1, 4))
    if len(data := pack.data):
        objective, outputs = space.network.objective, space.network.outputs(weights, data)
        if isinstance(objective, Graded):
            sites = (
                slice(r.start, r.stop) for r in sorted(pack.rows.values(), key=lambda r: r.start)
            )
            loss = torch.cat([objective.held_out_loss(outputs[own], data[own]) for own in sites])
        else:
            loss = objective.loss(outputs, data)
        labels = data.measured.sum(1) * isinstance(objective, Softmax)
        terms = torch.stack([loss, torch.ones_like(loss), objective.hits(outputs, data), labels], 1)
        sums = np.vstack([sums, terms.double().cpu().numpy().cumsum(0)])
    return {node: (sums[r.stop] - sums[r.start]).tolist() for node, r in pack.rows.items()}


def validate(
    space: Workspace, contexts: Sequence[records.Context], request: Payload
) -> Iterator[Payload]:
    for sums in validation_sums(space, contexts, space.load(request)).values():
        yield Payload.of({"sums": np.array(sums)})


def errors(
    space: Workspace, contexts: Sequence[records.Context], request: Payload
) -> Iterator[Payload]:
    """Sums over the stage's training errors, from which their spread is modelled."""
    pack = space.pack("train").part([context.node_id for context in contexts])
    outputs = space.network.outputs(space.load(request), pack.data)
    drivers = space.encoder.drivers
    if space.hosted.study.fewest:  # A regressor may be zero for all but a few patients.
        drivers = [[None] * len(own) for own in drivers]
    for rows in (pack.rows[context.node_id] for context in contexts):
        own = slice(rows.start, rows.stop)
        yield Payload({}, {"errors": error_sums(drivers, pack.data[own], outputs[own])})


def calibrate(
    space: Workspace, contexts: Sequence[records.Context], request: Payload
) -> Iterator[Payload]:
    """A histogram of one split's errors in the stages so far, in the request's half-widths."""
    nodes = [context.node_id for context in contexts]
    found: list[list[np.ndarray]] = [[] for _ in nodes]
    for stage in range(1, space.stage + 1):
        parts = space.examples(request.facts["split"], stage, nodes)
        examples = Examples.join(parts)
        means, widths = np.hsplit(space.forecast(request, examples), 2)
        scaled = (means - examples.targets) / widths
        for own, part in zip(found, _by_site(scaled, parts), strict=True):
            own.append(part)
    for scaled in map(np.concatenate, found):
        shown = as_if_normal(scaled) if space.hosted.study.fewest else scaled
        yield Payload.of({"histogram": error_histogram(shown).astype(np.int32)})


def score(
    space: Workspace, contexts: Sequence[records.Context], request: Payload
) -> Iterator[Payload]:
    """Tallies for every stage's validation and test examples.

    Each stage is forecast on its own, so that not even rounding depends on another stage's rows.
    """
    nodes = [context.node_id for context in contexts]
    stages = len(space.hosted.sites[nodes[0]].streams["test"])
    outcomes, forecasts, cells, fewest = [], [], [], space.hosted.study.fewest
    first_cells = np.arange(len(nodes)) * len(SCORED) * stages
    for place, (split, stage) in enumerate((s, t) for s in SCORED for t in range(1, stages + 1)):
        parts = space.examples(UNCUT.format(split) if fewest else split, stage, nodes)
        examples = Examples.join(parts)
        forecasts.append(space.forecast(request, examples))
        outcomes.append(examples.outcomes())
        cells.append(np.repeat(first_cells + place, [len(part) for part in parts]))
    hosted = space.hosted
    scorer = Scorer(hosted.columns, hosted.codebook, space.encoder.encoding, stages, False, fewest)
    values, cell = np.concatenate(forecasts), np.concatenate(cells)
    tallies, labels = scorer.tally(Examples.join(outcomes), values, cell, len(nodes)), scorer.labels
    order = np.argsort(cell, kind="stable")
    by_site = np.split(values[order], np.searchsorted(cell[order], first_cells[1:]))
    for context, tally, own in zip(contexts, tallies, by_site, strict=True):
        records.put(context.state, records.FORECASTS, Payload.of({"values": own}))
        yield Payload.of(tally | {"labels": labels})


def _by_site(values: np.ndarray, parts: Sequence[Examples]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(part) for part in parts])[:-1])
