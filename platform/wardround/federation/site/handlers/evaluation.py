"""Handlers of the requests that evaluate. Only sums and histograms leave a site."""

import functools

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import SCORED, Examples
from wardround.federation import messages as msg
from wardround.federation import records
from wardround.federation.privacy.chain import Draft
from wardround.federation.site.handlers import Contexts, Drafts, handles
from wardround.federation.site.workspace import Workspace
from wardround.payloads import Payload
from wardround.scoring.tallies import Groups


def validation_sums(
    space: Workspace, contexts: Contexts, weights: Tensor
) -> dict[int, list[float]]:
    """Sums each site's validation loss, examples, right labels and all labels in this stage."""
    pack, sums = space.pack("validation").part([c.node_id for c in contexts]), np.zeros((1, 4))
    if len(data := pack.data):
        objective, outputs = space.network.objective, space.network.outputs(weights, data)
        if graded := objective.graded:
            sites = (slice(*ends) for ends in sorted((r.start, r.stop) for r in pack.rows.values()))
            loss = torch.cat([graded.held_out_loss(outputs[own], data[own]) for own in sites])
        else:
            loss = objective.loss(outputs, data)
        labels = data.measured.sum(1) * objective.classifies
        terms = torch.stack([loss, torch.ones_like(loss), objective.hits(outputs, data), labels], 1)
        sums = np.vstack([sums, terms.double().cpu().numpy().cumsum(0)])
    return {node: (sums[r.stop] - sums[r.start]).tolist() for node, r in pack.rows.items()}


@handles(msg.Validate)
def validate(space: Workspace, contexts: Contexts, request: msg.Validate) -> Drafts[msg.Losses]:
    for sums in validation_sums(space, contexts, space.load(request)).values():
        yield Draft(msg.Losses(torch.tensor(sums, dtype=torch.float64)))


@handles(msg.Score)
def score(space: Workspace, contexts: Contexts, request: msg.Score) -> Drafts[msg.Tallies]:
    """Forecasts and tallies each stage apart, so not even rounding depends on another's rows."""
    nodes, outcome = [context.node_id for context in contexts], space.outcome
    stages = len(space.hosted.sites[nodes[0]].streams["test"])
    outcomes, forecasts, cells = [], [], []
    first_cells = np.arange(len(nodes)) * len(SCORED) * stages
    for place, (split, stage) in enumerate((s, t) for s in SCORED for t in range(1, stages + 1)):
        examples = Examples.join(parts := space.held_out(split, stage, nodes))
        forecasts.append(space.forecast(request, examples, request.intervals))
        outcomes.append(examples.outcomes())
        cells.append(np.repeat(first_cells + place, [len(part) for part in parts]))
    every, values, cell = Examples.join(outcomes), np.concatenate(forecasts), np.concatenate(cells)

    @functools.cache
    def tallies(fewest: int) -> list[msg.Tallies]:
        groups = Groups(cell, (len(nodes), len(SCORED), stages), every.people, fewest)
        found = outcome.tally(every, values, groups)
        return [msg.Tallies(outcome.labels, Payload.of(own).tensors) for own in found]

    def tally(place: int, fewest: int) -> msg.Tallies:
        return tallies(fewest)[place]

    order = np.argsort(cell, kind="stable")
    by_site = np.split(values[order], np.searchsorted(cell[order], first_cells[1:]))
    for place, (context, own) in enumerate(zip(contexts, by_site, strict=True)):
        records.put(context.state, records.FORECASTS, Payload.of({"values": own}))
        yield Draft(tally(place, 0), coarse=functools.partial(tally, place))
