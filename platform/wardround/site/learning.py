"""A site's answers to the messages that train. Sites that get the same request are stacked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wardround import protocol
from wardround.learning import batches, tiles, training
from wardround.learning.network import Network, seeded
from wardround.learning.optimisers import Optimiser, Settings
from wardround.learning.proximal import Regulariser
from wardround.parcels import Parcel, under, within
from wardround.site.comparing import weighed
from wardround.site.curricula import lesson
from wardround.site.evaluation import validation_sums
from wardround.site.workspace import Pack, Workspace
from wardround.strategy import Site, Store, Strategy, overrides

Contexts = Sequence[protocol.Context]
STACK_VALUES = {"cpu": 2**19, "cuda": 2**26}
"""Weights and inputs in one stack: on a CPU, about what its cache holds."""
WINDOW_VALUES = 2**24
"""Weights of the sites that are sorted into stacks together, and so are in memory at once."""


def probe(space: Workspace, contexts: Contexts, request: Parcel) -> Iterator[Parcel]:
    """How sharply the loss curves, from which the server sets an `auto` learning rate."""
    weights, pack = space.load(request), space.pack("train")
    plan = {
        "round": 0,
        "epochs": None,
        "steps": 1,
        "batch": space.holding.study.training.batch_size,
    }
    for window in _windows(space, contexts):
        found: dict[int, float] = {}
        for stack, timetable in _stacks(space, window, pack, Parcel(plan)):
            with seeded(weights.device, space.random(stack[0].node_id).integers(2**62)):
                sharpness = training.sharpness(space.network, weights, pack.data, timetable)
            found |= dict(zip((c.node_id for c in stack), sharpness.tolist(), strict=True))
        yield from (Parcel({"sharpness": found[context.node_id]}) for context in window)


def train(space: Workspace, contexts: Contexts, request: Parcel) -> Iterator[Parcel]:
    """A round of local steps, and the validation loss of the weights that it starts from."""
    method, network, weights = space.method, space.network, space.load(request)
    moments, rate = (
        space.moments(request.facts["round"], weights),
        request.facts["optimiser"]["rate"],
    )
    terms = [t for s, m in zip(method, moments, strict=True) for t in s.regularise(m)]
    regulariser = Regulariser(terms, network.layout)
    validation = validation_sums(space, contexts, weights) if request.facts["validate"] else {}
    views: dict[int, list[Site]] = {}

    def views_of(context: protocol.Context) -> list[Site]:
        if context.node_id not in views:
            views[context.node_id] = space.views(context, moments, "train", rate=rate)
        return views[context.node_id]

    def correction(stack: Contexts) -> training.Correction:
        return partial(_correct, method, [*map(views_of, stack)])

    steered = any(overrides(s, hook) for s in method for hook in ("penalty", "correct"))
    hooked = steered or any(overrides(strategy, "report") for strategy in method)
    pack = lesson(space, [context.node_id for context in contexts], request)
    work = network, pack, regulariser, correction if steered else None
    for context, reply in train_sites(space, contexts, request, *work):
        if validation:
            reply.facts["validation"] = validation[context.node_id][:2]
        if hooked:
            reply.tensors.update(
                _reports(space, context, views_of(context), regulariser, reply.tensors)
            )
            del views[context.node_id]
        yield reply


def train_sites(
    space: Workspace,
    contexts: Contexts,
    request: Parcel,
    network: Network,
    pack: Pack,
    regulariser: Regulariser,
    correction: Callable[[Contexts], training.Correction] | None = None,
) -> Iterator[tuple[protocol.Context, Parcel]]:
    """Each site's weights and losses after the request's steps, in the order of `contexts`."""
    settings, held = Settings(**request.facts["optimiser"]), network.held(space.pruned)
    keeps = space.holding.study.training.keep_optimizer and "cycle" in request.facts
    for window in _windows(space, contexts):
        replies = {}
        for stack, timetable in _stacks(space, window, pack, request):
            weights, correct = space.load(request), correction(stack) if correction else None
            name = space.holding.study.seed, space.holding.sites[stack[0].node_id].key, space.stage
            optimiser = Optimiser(settings, regulariser)
            if keeps:
                _recall(optimiser, space.recall(stack[0]), request.facts["cycle"])
            with (
                nullcontext()
                if network.stacks
                else seeded(weights.device, name, request.facts["round"])
            ):
                trained = training.train(
                    network, weights, pack.data, timetable, optimiser, regulariser, correct, held
                )
            if keeps:
                space.store(stack[0], _noted(optimiser, request.facts["cycle"]), "optimiser/")
            buffers = under("buffers", network.buffers())
            buffers = {n: x for n, x in buffers.items() if not x.cpu().equal(request.tensors[n])}
            first, total = trained.losses[0].tolist(), trained.losses.sum(0).tolist()
            for i, context in enumerate(stack):
                tensors = {"weights": trained.weights[i]} | buffers
                if trained.reach is not None:
                    tensors["reach"] = trained.reach[i]
                losses = {"first_loss": first[i], "loss": total[i] / timetable.steps[i]}
                replies[context.node_id] = Parcel(losses, tensors)
        yield from ((context, replies.pop(context.node_id)) for context in window)


def summarise(space: Workspace, contexts: Contexts, request: Parcel) -> Iterator[Parcel]:
    """What one strategy needs from a site before the stage's rows go out of reach."""
    moments, part = (
        space.moments(request.facts["round"], space.load(request)),
        request.facts["part"],
    )
    for context in contexts:
        views = space.views(context, moments, "summarise", spread=space.spread(request))
        data = weighed(space, context.node_id, moments[part].weights, views[part].data)
        summary = space.method[part].summarise(replace(views[part], data=data))
        space.keep(context, views)
        yield Parcel({}, summary)


def _noted(optimiser: Optimiser, cycle: int) -> Store:
    clock = {"cycle": torch.tensor(cycle), "steps": torch.tensor(optimiser.steps)}
    return under("optimiser", clock | {f"moments/{i}": x for i, x in enumerate(optimiser.moments)})


def _recall(optimiser: Optimiser, local: Store, cycle: int) -> None:
    kept = within("optimiser", local)
    if kept and int(kept["cycle"]) == cycle:
        optimiser.steps = int(kept["steps"])
        optimiser.moments = [moment for _, moment in sorted(within("moments", kept).items())]


def _windows(space: Workspace, contexts: Contexts) -> Iterator[Contexts]:
    count = max(WINDOW_VALUES // max(space.network.layout.size, 1), 1)
    return (contexts[start : start + count] for start in range(0, len(contexts), count))


def _stacks(
    space: Workspace, contexts: Contexts, pack: Pack, request: Parcel
) -> Iterator[tuple[Contexts, batches.Timetable]]:
    """Groups of sites with similar amounts of work, and their batches."""
    network = space.network
    round_, size, epochs, steps = (request.facts[x] for x in ("round", "batch", "epochs", "steps"))
    compared, drawn = space.holding.columns.compared, dict[int, Any]()
    for node in (context.node_id for context in contexts):
        plan = size, space.random(node, round_), epochs, steps
        drawn[node] = (
            tiles.draw_tiles(space.judged(node), *plan)
            if compared
            else batches.draw(pack.rows[node], *plan)
        )
    shapes = {n: (len(own), min(size, len(pack.rows[n]))) for n, own in drawn.items()}
    waiting = sorted(contexts, key=lambda context: shapes[context.node_id], reverse=True)
    widest = max(width for _, width in shapes.values())
    each = max(network.layout.size, widest * pack.data.inputs.shape[1], 1)
    alone = not network.stacks or space.holding.study.training.keep_optimizer
    most = 1 if alone else max(STACK_VALUES[network.device.type] // each, 1)
    for part in np.array_split(np.arange(len(waiting)), -(-len(waiting) // most)):
        stack = [waiting[i] for i in part]
        own, firsts = [drawn[c.node_id] for c in stack], [pack.rows[c.node_id].start for c in stack]
        if compared:
            yield stack, tiles.tiled_timetable(own, firsts, network.device)
        else:
            yield stack, batches.Timetable.of(own, network.device)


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
