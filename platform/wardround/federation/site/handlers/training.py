"""A site's answers to the messages that train. Sites that get the same request are stacked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wardround.federation import records
from wardround.federation.privacy import screening
from wardround.federation.site.handlers.comparisons import weighed
from wardround.federation.site.handlers.curricula import lesson
from wardround.federation.site.handlers.evaluation import validation_sums
from wardround.federation.site.hooks import Hooks
from wardround.federation.site.workspace import Pack, Workspace
from wardround.learning.network import Network, seeded
from wardround.learning.training import batches, loop, pair_batches
from wardround.learning.training.optimisers import Optimiser, Settings
from wardround.learning.training.proximal import Regulariser
from wardround.payloads import Payload, under, within
from wardround.strategy import Store, call

Contexts = Sequence[records.Context]
STACK_VALUES = {"cpu": 2**19, "cuda": 2**26}
"""Weights and inputs in one stack: on a CPU, about what its cache holds."""
WINDOW_VALUES = 2**24
"""Weights of the sites that are sorted into stacks together, and so are in memory at once."""


def probe(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """How sharply the loss curves, from which the server sets an `auto` learning rate."""
    weights, pack, study = space.load(request), space.pack("train"), space.hosted.study
    batch = max(study.training.batch_size, 8 * study.fewest)
    plan = {"round": 0, "epochs": None, "steps": 1, "batch": batch}
    for window in _windows(space, contexts):
        found: dict[int, Payload] = {}
        for stack, timetable in _stacks(space, window, pack, Payload(plan)):
            with seeded(weights.device, space.random(stack[0].node_id).integers(2**62)):
                sharpness = loop.sharpness(space.network, weights, pack.data, timetable)
            for i, (context, own) in enumerate(zip(stack, sharpness.tolist(), strict=True)):
                facts = {"sharpness": own} | _objection(space, pack, timetable, i)
                found[context.node_id] = Payload(facts)
        yield from (found[context.node_id] for context in window)


def train(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """A round of local steps, and the validation loss of the weights that it starts from."""
    network, weights, facts = space.network, space.load(request), request.facts
    moments = space.moments(facts["round"], weights)
    terms = [
        t for part, s in space.having("regularise") for t in call(s, "regularise", moments[part])
    ]
    regulariser = Regulariser(terms, network.layout)
    validation = validation_sums(space, contexts, weights) if facts["validate"] else {}
    hooks: dict[int, Hooks] = {}

    def begin(context: records.Context) -> Hooks:
        own = Hooks(space, context, moments, "train", rate=facts["optimiser"]["rate"])
        own.each("start")
        return hooks.setdefault(context.node_id, own)

    hooked = any(map(space.having, ("start", "loss", "penalty", "correct", "report")))
    pack = lesson(space, [context.node_id for context in contexts], request)
    work = network, pack, regulariser, begin if hooked else None
    for context, reply in train_sites(space, contexts, request, *work):
        if validation:
            reply.facts["validation"] = validation[context.node_id][:2]
        if own := hooks.pop(context.node_id, None):
            if space.having("report"):
                space.load(Payload({}, request.tensors | reply.tensors))  # The site's own buffers.
                reply.tensors.update(own.reports(_primal(reply.tensors, regulariser)))
            own.close()
        yield reply


def train_sites(
    space: Workspace,
    contexts: Contexts,
    request: Payload,
    network: Network,
    pack: Pack,
    regulariser: Regulariser,
    begin: Callable[[records.Context], Hooks] | None = None,
) -> Iterator[tuple[records.Context, Payload]]:
    """Each site's weights and losses after the request's steps, in the order of `contexts`."""
    settings, held = Settings(**request.facts["optimiser"]), network.held(space.pruned)
    keeps = space.hosted.study.training.keep_optimizer and "cycle" in request.facts
    corrects = begin and (space.having("penalty") or space.having("correct"))
    for window in _windows(space, contexts):
        replies = {}
        for stack, timetable in _stacks(space, window, pack, request):
            weights, hooks = space.load(request), [*map(begin, stack)] if begin else []
            correct = partial(_correct, hooks) if corrects else None
            extra = hooks[0].loss if hooks and space.having("loss") else None
            optimiser = Optimiser(settings, regulariser)
            if keeps:
                _recall(optimiser, space.recall(stack[0]), request.facts["cycle"])
            name = space.hosted.study.seed, space.hosted.sites[stack[0].node_id].key, space.stage
            with (
                nullcontext()
                if network.stacks
                else seeded(weights.device, name, request.facts["round"])
            ):
                work = pack.data, timetable, optimiser, regulariser, correct, held, extra
                trained = loop.train(network, weights, *work)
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
                if space.hosted.study.fewest:  # One batch may have too few patients.
                    losses["first_loss"] = losses["loss"]
                facts = losses | _objection(space, pack, timetable, i)
                replies[context.node_id] = Payload(facts, tensors)
        yield from ((context, replies.pop(context.node_id)) for context in window)


def summarise(space: Workspace, contexts: Contexts, request: Payload) -> Iterator[Payload]:
    """What one strategy needs from a site before the stage's rows go out of reach."""
    weights, part = space.load(request), request.facts["part"]
    moments = space.moments(request.facts["round"], weights)
    for context in contexts:
        hooks = Hooks(
            space, context, moments, "summarise", spread=space.encoder.spread(request.tensors)
        )
        data = weighed(space, context.node_id, weights, hooks.views[part].data)
        summary = hooks.summary(part, data=data, train=partial(_further, space, context, request))
        hooks.close()
        yield Payload({}, summary)


def _further(
    space: Workspace,
    context: records.Context,
    request: Payload,
    weights: Tensor,
    steps: int,
    rate: float,
) -> Tensor:
    facts = request.facts["further"] | {"epochs": None, "steps": steps}
    facts["optimiser"] = facts["optimiser"] | {"rate": rate * facts["optimiser"]["rate"]}
    own, none = (
        Payload(facts, request.tensors | {"weights": weights}),
        Regulariser([], space.network.layout),
    )
    ((_, reply),) = train_sites(space, [context], own, space.network, space.pack("train"), none)
    space.load(request)
    return reply.tensors["weights"]


def _objection(
    space: Workspace, pack: Pack, timetable: batches.Timetable, i: int
) -> dict[str, Any]:
    """The fact that stops a reply, if the batches of the stack's site held too few patients."""
    if not (fewest := space.hosted.study.fewest):
        return {}
    rows = timetable.rows[: timetable.steps[i], i].cpu().numpy()
    few = screening.patients(pack.people[rows]) < fewest
    return {records.WITHHELD: screening.FEW_PATIENTS} if few else {}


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
    space: Workspace, contexts: Contexts, pack: Pack, request: Payload
) -> Iterator[tuple[Contexts, batches.Timetable]]:
    """Groups of sites with similar amounts of work, and their batches."""
    network = space.network
    round_, size, epochs, steps = (request.facts[x] for x in ("round", "batch", "epochs", "steps"))
    compared, drawn = space.hosted.columns.compared, dict[int, Any]()
    for node in (context.node_id for context in contexts):
        plan = size, space.random(node, round_), epochs, steps
        drawn[node] = (
            pair_batches.draw_pair_batches(space.judged(node), *plan)
            if compared
            else batches.draw(pack.rows[node], *plan)
        )
    shapes = {n: (len(own), min(size, len(pack.rows[n]))) for n, own in drawn.items()}
    waiting = sorted(contexts, key=lambda context: shapes[context.node_id], reverse=True)
    widest = max(width for _, width in shapes.values())
    each = max(network.layout.size, widest * pack.data.inputs.shape[1], 1)
    alone = not network.stacks or space.hosted.study.training.keep_optimizer or space.having("loss")
    most = 1 if alone else max(STACK_VALUES[network.device.type] // each, 1)
    for part in np.array_split(np.arange(len(waiting)), -(-len(waiting) // most)):
        stack = [waiting[i] for i in part]
        own, firsts = [drawn[c.node_id] for c in stack], [pack.rows[c.node_id].start for c in stack]
        if compared:
            yield stack, pair_batches.pair_timetable(own, firsts, network.device)
        else:
            yield stack, batches.Timetable.of(own, network.device)


def _correct(hooks: Sequence[Hooks], weights: Tensor, gradients: Tensor) -> None:
    for own, point, gradient in zip(hooks, weights, gradients, strict=False):
        own.correct(point, gradient)


def _primal(trained: Store, regulariser: Regulariser) -> Tensor:
    """The site's weights, where what it sends is a dual point."""
    if "reach" not in trained:
        return trained["weights"]
    weights = torch.empty_like(trained["weights"])
    regulariser.step(trained["weights"], trained["reach"], weights, loop.SITE_NEWTON_STEPS)
    return weights
