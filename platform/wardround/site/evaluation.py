"""A site's answers to the messages that evaluate. Only sums and histograms leave it."""

from collections.abc import Iterator, Sequence

import numpy as np

from wardround import protocol
from wardround.parcels import Parcel
from wardround.scenario.examples import SCORED, Examples
from wardround.scoring.intervals import error_histogram
from wardround.scoring.tallies import Scorer
from wardround.site.workspace import Workspace


def calibrate(
    space: Workspace, contexts: Sequence[protocol.Context], request: Parcel
) -> Iterator[Parcel]:
    """A histogram of the errors on one split, over the stages so far."""
    weights, nodes = space.load(request), [context.node_id for context in contexts]
    errors: list[list[np.ndarray]] = [[] for _ in nodes]
    for stage in range(1, space.stage + 1):
        parts = space.examples(request.facts["split"], stage, nodes)
        examples = Examples.join(parts)
        scaled = (
            space.forecast(weights, examples) - examples.targets
        ) / space.encoder.encoding.units
        for own, part in zip(errors, _by_site(scaled, parts), strict=True):
            own.append(part)
    for own in errors:
        yield Parcel.of({"histogram": error_histogram(np.concatenate(own)).astype(np.int32)})


def score(
    space: Workspace, contexts: Sequence[protocol.Context], request: Parcel
) -> Iterator[Parcel]:
    """Tallies for every stage's validation and test examples.

    Each stage is forecast on its own, so that not even rounding depends on another stage's rows.
    """
    weights, nodes = space.load(request), [context.node_id for context in contexts]
    stages = len(space.holding.sites[nodes[0]].streams["test"])
    outcomes, forecasts, cells = [], [], []
    first_cells = np.arange(len(nodes)) * len(SCORED) * stages
    for place, (split, stage) in enumerate((s, t) for s in SCORED for t in range(1, stages + 1)):
        parts = space.examples(split, stage, nodes)
        examples = Examples.join(parts)
        forecasts.append(space.forecast(weights, examples))
        outcomes.append(examples.outcomes())
        cells.append(np.repeat(first_cells + place, [len(part) for part in parts]))
    widths = request.tensors["half_widths"].numpy() if "half_widths" in request.tensors else None
    holding = space.holding
    scorer = Scorer(holding.columns, holding.codebook, space.encoder.encoding, stages, widths)
    values, cell = np.concatenate(forecasts), np.concatenate(cells)
    tallies, labels = scorer.tally(Examples.join(outcomes), values, cell, len(nodes)), scorer.labels
    order = np.argsort(cell, kind="stable")
    by_site = np.split(values[order], np.searchsorted(cell[order], first_cells[1:]))
    for context, tally, own in zip(contexts, tallies, by_site, strict=True):
        protocol.put(context.state, protocol.FORECASTS, Parcel.of({"values": own}))
        yield Parcel.of(tally | {"labels": labels})


def _by_site(values: np.ndarray, parts: Sequence[Examples]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(part) for part in parts])[:-1])
