"""A site's answers to the messages that train. Sites that get the same request are stacked."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wardround import protocol
from wardround.learning import batches, training
from wardround.learning.network import seeded
from wardround.learning.optimisers import Settings
from wardround.learning.proximal import Regulariser
from wardround.parcels import Parcel, under
from wardround.site.workspace import Workspace
from wardround.strategy import Site, Strategy, overrides

Contexts = Sequence[protocol.Context]
STACK_VALUES = {"cpu": 2**19, "cuda": 2**26}
"""Weights and inputs in one stack: on a CPU, about what its cache holds."""
WINDOW_VALUES = 2**24
"""Weights of the sites that are sorted into stacks together, and so are in memory at once."""


def probe(space: Workspace, contexts: Contexts, request: Parcel) -> Iterator[Parcel]:
    """How sharply the loss curves, from which the server sets an `auto` learning rate."""
    weights, data = space.load(request), space.pack("train").data
    for window in _windows(space, contexts):
        found: dict[int, float] = {}
        for stack, timetable in _stacks(space, window, 0, None, 1):
            with seeded(weights.device, space.random(stack[0].node_id).integers(2**62)):
                sharpness = training.sharpness(space.network, weights, data, timetable)
            found |= dict(zip((c.node_id for c in stack), sharpness.tolist(), strict=True))
        yield from (Parcel({"sharpness": found[context.node_id]}) for context in window)


def train(space: Workspace, contexts: Contexts, request: Parcel) -> Iterator[Parcel]:
    """A round of local steps, and the validation loss of the weights that it starts from."""
    facts, network, weights = request.facts, space.network, space.load(request)
    moments = space.moments(facts["round"], weights)
    terms = [t for s, m in zip(space.method, moments, strict=True) for t in s.regularise(m)]
    regulariser, settings = Regulariser(terms, network.layout), Settings(**facts["optimiser"])
    steered = any(overrides(s, hook) for s in space.method for hook in ("penalty", "correct"))
    hooked = steered or any(overrides(strategy, "report") for strategy in space.method)
    validation = _validation_losses(space, weights)
    for window in _windows(space, contexts):
        replies = {}
        plan = facts["round"], facts["epochs"], facts["steps"]
        for stack, timetable in _stacks(space, window, *plan):
            views = [
                space.views(context, moments, "train", rate=settings.rate)
                for context in stack
                if hooked
            ]
            correct = partial(_correct, space.method, views) if steered else None
            data = space.pack("train").data
            space.load(request)
            with (
                nullcontext()
                if network.stacks
                else seeded(
                    weights.device, space.random(stack[0].node_id, facts["round"]).integers(2**62)
                )
            ):
                trained = training.train(
                    network, weights, data, timetable, settings, regulariser, correct
                )
            buffers = under("buffers", network.buffers())
            first, total = trained.losses[0].tolist(), trained.losses.sum(0).tolist()
            for i, context in enumerate(stack):
                tensors = {"weights": trained.weights[i]} | buffers
                if trained.reach is not None:
                    tensors["reach"] = trained.reach[i]
                if hooked:
                    tensors |= _reports(space, context, views[i], regulariser, tensors)
                losses = {"first_loss": first[i], "loss": total[i] / timetable.steps[i]}
                losses["validation"] = validation[context.node_id]
                replies[context.node_id] = Parcel(losses, tensors)
        yield from (replies.pop(context.node_id) for context in window)


def summarise(space: Workspace, contexts: Contexts, request: Parcel) -> Iterator[Parcel]:
    """What one strategy needs from a site before the stage's rows go out of reach."""
    moments, part = (
        space.moments(request.facts["round"], space.load(request)),
        request.facts["part"],
    )
    for context in contexts:
        views = space.views(context, moments, "summarise", spread=space.spread(request))
        summary = space.method[part].summarise(views[part])
        space.keep(context, views)
        yield Parcel({}, summary)


def _windows(space: Workspace, contexts: Contexts) -> Iterator[Contexts]:
    count = max(WINDOW_VALUES // max(space.network.layout.size, 1), 1)
    return (contexts[start : start + count] for start in range(0, len(contexts), count))


def _stacks(
    space: Workspace, contexts: Contexts, round_: int, epochs: int | None, steps: int | None
) -> Iterator[tuple[Contexts, batches.Timetable]]:
    """Groups of sites with similar amounts of work, and their batches."""
    pack, network = space.pack("train"), space.network
    size = space.holding.study.training.batch_size
    drawn = {
        node: batches.draw(pack.rows[node], size, space.random(node, round_), epochs, steps)
        for node in (context.node_id for context in contexts)
    }
    waiting = sorted(contexts, key=lambda context: drawn[context.node_id].shape, reverse=True)
    widest = max(rows.shape[1] for rows in drawn.values())
    each = max(network.layout.size, widest * pack.data.inputs.shape[1], 1)
    most = max(STACK_VALUES[network.device.type] // each, 1) if network.stacks else 1
    for part in np.array_split(np.arange(len(waiting)), -(-len(waiting) // most)):
        stack = [waiting[i] for i in part]
        yield stack, batches.Timetable.of([drawn[c.node_id] for c in stack], network.device)


def _validation_losses(space: Workspace, weights: Tensor) -> dict[int, tuple[float, int]]:
    pack, sums = space.pack("validation"), np.zeros(1)
    if len(pack.data):
        outputs = space.network.outputs(weights, pack.data.inputs)
        losses = space.network.objective.loss(outputs, pack.data)
        sums = np.append(0, losses.double().cpu().numpy().cumsum())
    return {node: (sums[r.stop] - sums[r.start], len(r)) for node, r in pack.rows.items()}


def _correct(
    method: Sequence[Strategy], views: Sequence[Sequence[Site]], weights: Tensor, gradients: Tensor
) -> None:
    for own, point, gradient in zip(views, weights, gradients, strict=False):
        for strategy, view in zip(method, own, strict=True):
            if overrides(strategy, "penalty"):
                leaf = point.detach().requires_grad_()
                penalty = strategy.penalty(view, leaf)
                if isinstance(penalty, Tensor) and penalty.requires_grad:
                    gradient.add_(torch.autograd.grad(penalty, leaf)[0])
            strategy.correct(view, point, gradient)


def _reports(
    space: Workspace,
    context: protocol.Context,
    views: Sequence[Site],
    regulariser: Regulariser,
    trained: dict[str, Tensor],
) -> dict[str, Tensor]:
    weights, reports = trained["weights"], dict[str, Tensor]()
    if "reach" in trained:
        dual, weights = weights, torch.empty_like(weights)
        regulariser.step(dual, trained["reach"], weights, training.SITE_NEWTON_STEPS)
    for part, (strategy, view) in enumerate(zip(space.method, views, strict=True)):
        reports |= under(f"reports/{part}", strategy.report(view, weights))
    space.keep(context, views)
    return reports
