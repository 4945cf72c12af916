"""Handlers of the requests that calibrate intervals and probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import Examples
from wardround.federation import messages as msg
from wardround.federation import records
from wardround.federation.privacy.chain import Draft
from wardround.federation.site.handlers import Contexts, Drafts, handles
from wardround.federation.site.hooks import Hooks
from wardround.federation.site.workspace import Pack, Workspace
from wardround.forecasting import calibration
from wardround.scoring import links
from wardround.scoring.error_scales import shrunken
from wardround.scoring.intervals import as_if_normal, error_histogram
from wardround.scoring.spread import Spread, error_rows, error_sums, without_regressors

LINK_VALUES = 2**21
"""Of the links' probabilities at one site and split. More examples than fit are sampled."""


@dataclass(frozen=True)
class Misses:
    """One site's errors on one split, in the targets' scales; NaN where not measured."""

    examples: Examples
    inputs: Tensor
    errors: Tensor
    worth: Tensor


def _misses(space: Workspace, pack: Pack, weights: Tensor, known: msg.Store) -> Iterator[Misses]:
    means = space.encoder.forecasts(space.network, weights, pack.examples, pack.data, known)
    errors = torch.from_numpy((pack.examples.targets - means) / space.outcome.encoding.units)
    for own in (slice(rows.start, rows.stop) for rows in pack.rows.values()):
        parts = pack.data.inputs[own], errors[own].to(weights.device), pack.independence[own]
        yield Misses(pack.examples[own], *parts)


@handles(msg.SumErrors)
def errors(space: Workspace, contexts: Contexts, request: msg.SumErrors) -> Drafts[msg.Errors]:
    """Sums training errors. The coarse reply lacks regressors, which few patients may have."""

    def draft(own: Misses) -> Draft[msg.Errors]:
        rows = error_rows(space.encoder.drivers, own.inputs, own.errors)
        coarse = lambda _: msg.Errors(error_sums(without_regressors(rows)))  # noqa: E731
        return Draft(msg.Errors(error_sums(rows)), coarse=coarse)

    pack = space.pack("train").part([context.node_id for context in contexts])
    return map(draft, _misses(space, pack, space.load(request), {}))


@handles(msg.Calibrate)
def calibrate(space: Workspace, contexts: Contexts, request: msg.Calibrate) -> Drafts[msg.Fits]:
    weights, nodes = space.load(request), [context.node_id for context in contexts]
    packs = space.pack("train").part(nodes), space.validation(nodes, request.since)
    found = (_misses(space, pack, weights, request.intervals) for pack in packs)
    for context, train, validation in zip(contexts, *found, strict=True):
        fits = partial(_fits, space, request, train, validation)
        reply, spreads = fits(0)
        if request.part is not None and len(train.examples):
            reply = replace(reply, reviews=_review(space, context, request, train, spreads))
        yield Draft(reply, coarse=lambda fewest, fits=fits: fits(fewest)[0])  # type: ignore[misc]


def _fits(
    space: Workspace, request: msg.Calibrate, train: Misses, validation: Misses, fewest: int
) -> tuple[msg.Fits, Tensor]:
    """Sums a site's errors, and returns the spread of each training error too.

    The histograms are in units of the error that the server will come to expect, as far as this
    site can tell from its own. Under the privacy rule they show only the errors' size.
    """
    known, drivers, device = request.intervals, space.encoder.drivers, train.errors.device
    deflated = (1 - known.get("leverage", torch.zeros(1))).sqrt().to(device)
    both = replace(train, errors=train.errors / deflated), validation
    rows = [error_rows(drivers, own.inputs, own.errors) for own in both]
    rows = [*map(without_regressors, rows)] if fewest else rows
    sums, cells, counts = error_sums(rows[0]), dict[str, Tensor](), []
    spread = Spread(drivers, request.errors.to(device) + sums)
    sizes = [
        spread.mean
        * spread.relative(x.inputs)
        * calibration.scales(known, x.examples, False).to(device)
        for x in both
    ]
    worth = train.worth[:, None] * rows[0][..., 0]
    own_scale = shrunken(*((worth * x).sum(0) for x in (1, rows[0][..., -1], sizes[0])))
    for split, (own, terms) in enumerate(zip(both, rows, strict=True)):
        stage = torch.from_numpy(
            own.examples.stage if split else own.examples.stage * 0 + space.stage - 1
        )
        newest = (stage == space.stage - 1)[:, None].to(device)
        sizes[split] = sizes[split] * own_scale.where(newest, 1)
        scaled = (own.errors / sizes[split]).cpu().numpy()
        counts.append(error_histogram(as_if_normal(scaled) if fewest else scaled))
        weighted = (terms * own.worth[:, None, None]).cpu()
        for site in np.unique(own.examples.site).tolist():
            at = torch.from_numpy(own.examples.site == site)
            cell = cells.setdefault(str(site), weighted.new_zeros(2, space.stage, *terms.shape[1:]))
            cell[split].index_add_(0, stage[at], weighted[at])
    histograms = torch.from_numpy(np.stack(counts)).int()
    return msg.Fits(sums, histograms, cells), sizes[0] * spread.rms / spread.mean


def _review(
    space: Workspace,
    context: records.Context,
    request: msg.Calibrate,
    train: Misses,
    spreads: Tensor,
) -> msg.Store:
    moments = space.moments(request.round, space.load(request))
    spread = space.spread(context.node_id, request.intervals.get("errors"))
    hooks = Hooks(space, context, moments, "review", spread=spread)
    assert request.part is not None
    reviews = hooks.one(request.part, "review", train.errors.nan_to_num(), spreads)
    hooks.close()
    return reviews


@handles(msg.TryLinks)
def try_links(space: Workspace, contexts: Contexts, request: msg.TryLinks) -> Drafts[msg.Losses]:
    nodes = [context.node_id for context in contexts]
    packs = space.pack("train"), space.validation(nodes, request.since)
    tried = links.candidates(space.outcome.columns.forecasts)
    most = max(LINK_VALUES // len(tried) // max(packs[0].data.start.shape[1], 1), 200)
    for node in nodes:
        sums = []
        for trained, pack in zip((True, False), packs, strict=True):
            stride = max(-(-len(rows := pack.rows[node]) // most), 1)
            batch = pack.data[torch.arange(rows.start, rows.stop, stride)]
            losses = calibration.link_losses(
                tried,
                space.network,
                batch,
                space.outcome.responses(batch),
                request.intervals,
                trained,
            )
            sums.append(stride * losses.cpu())
        yield Draft(msg.Losses(torch.stack(sums)))
