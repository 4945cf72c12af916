"""Trains sites on their own examples. Those that get the same request are stacked."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from wardround.errors import HookError
from wardround.federation import messages as msg
from wardround.federation import records
from wardround.federation.site.workspace import Pack, Workspace
from wardround.learning.inputs.batch import Batch
from wardround.learning.network import Network, seeded
from wardround.learning.training import batches, loop, pair_batches
from wardround.learning.training.optimisers import Optimiser
from wardround.learning.training.proximal import Regulariser
from wardround.payloads import under, within
from wardround.strategy import Pull, Store

Contexts = Sequence[records.Context]
Seen = Callable[[], list[np.ndarray]]
STACK_VALUES = {"cpu": 2**19, "cuda": 2**26}
"""Weights and inputs in one stack: on a CPU, about what its cache holds."""
WINDOW_VALUES = 2**24
"""Weights of the sites that are sorted into stacks together, and so are in memory at once."""
LOSSES = ("join", "task_loss", "loss")
"""The hooks that take part in a step's forward pass."""


class Hooks(Protocol):
    """What one site's strategies add to its steps."""

    def held(self) -> Tensor | None: ...

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor | float]: ...

    def correct(self, weights: Tensor, gradient: Tensor) -> None: ...


def train_sites(
    space: Workspace,
    contexts: Contexts,
    request: msg.Training,
    network: Network,
    pack: Pack,
    regulariser: Regulariser | None = None,
    begin: Callable[[records.Context], Hooks] | None = None,
    cycle: int = 0,
    held: Tensor | None = None,
) -> Iterator[tuple[msg.Update, Seen]]:
    """Trains each site for the request's steps, and yields its update and the patients it saw."""
    regulariser, steps = regulariser or Regulariser([], network.layout), request.steps
    wish = space.hosted.study.training.keep_optimizer
    keeps, cycle = wish and cycle, 0 if wish == "always" else cycle
    held = _either(network.held(space.pruned), held)
    corrects = begin and any(map(space.having, ("penalty", "correct", "own_parameters")))
    plan = steps.batch, steps.epochs, steps.count
    for window in windows(space, contexts):
        found = {}
        for stack, timetable in stacks(space, window, pack, request.round, plan):
            weights, hooks = space.load(request), [*map(begin, stack)] if begin else []
            correct = partial(_correct, hooks) if corrects else None
            extra = hooks[0].loss if hooks and any(map(space.having, LOSSES)) else None
            still = _either(held, hooks[0].held() if hooks else None)
            optimiser = Optimiser(steps.optimiser, regulariser)
            if keeps:
                _recall(optimiser, space.recall(stack[0]), cycle)
            name = space.hosted.study.seed, space.hosted.sites[stack[0].node_id].key, space.stage
            with nullcontext() if network.stacks else seeded(weights.device, name, request.round):
                work = pack.data, timetable, optimiser, regulariser, correct, still, extra
                trained = loop.train(network, weights, *work)
            if keeps:
                space.store(stack[0], _noted(optimiser, cycle), "optimiser/")
            now = network.buffers().items()
            buffers = {name: x for name, x in now if not x.cpu().equal(request.buffers[name])}
            first, total = trained.losses[0].tolist(), trained.losses.sum(0).tolist()
            for i, context in enumerate(stack):
                losses = first[i], total[i] / timetable.steps[i]
                reach = None if trained.reach is None else trained.reach[i]
                update = msg.Update(trained.weights[i], buffers, *losses, reach)
                found[context.node_id] = update, partial(seen_by, pack, timetable, i)
        yield from (found.pop(context.node_id) for context in window)


def train_further(
    space: Workspace,
    context: records.Context,
    asked: msg.ModelRequest[Any],
    weights: Tensor,
    steps: int | None = None,
    rate: float = 1.0,
    pull: Pull | None = None,
    held: Tensor | None = None,
) -> Tensor:
    """A strategy's `Trainer`. Its batches are not those of the round."""
    if not isinstance(asked, msg.Training | msg.Summarise):
        raise HookError("`site.train` works in a round and in `summarise`. Ask `site.training`.")
    if not isinstance(pull, Pull | None) or (held is not None and held.is_floating_point()):
        raise HookError("`site.train` takes one `Pull`, and a mask of True and False as `held`.")
    summarises = isinstance(asked, msg.Summarise)
    usual = asked.further if isinstance(asked, msg.Summarise) else asked.steps
    plan = replace(usual, optimiser=replace(usual.optimiser, rate=rate * usual.optimiser.rate))
    plan = plan if steps is None else replace(plan, epochs=None, count=steps)
    network, buffers = space.network, space.network.buffers()
    round_ = asked.round + 1 if summarises else -asked.round
    on_host = {name: x.cpu() for name, x in buffers.items()}
    request = msg.Training(plan, round=round_, weights=weights.detach(), buffers=on_host)
    mask = None if held is None else held.bool()
    work = network, space.pack("train"), Regulariser([pull] if pull else [], network.layout)
    with network.aside(), torch.enable_grad():
        ((update, _),) = train_sites(space, [context], request, *work, held=mask)
    network.set_buffers(buffers)
    return update.weights


def seen_by(pack: Pack, timetable: batches.Timetable, i: int) -> list[np.ndarray]:
    return [pack.people[timetable.rows[: timetable.steps[i], i].cpu().numpy()]]


def _noted(optimiser: Optimiser, cycle: int) -> Store:
    clock = {"cycle": torch.tensor(cycle), "steps": torch.tensor(optimiser.steps)}
    return under("optimiser", clock | {f"moments/{i}": x for i, x in enumerate(optimiser.moments)})


def _recall(optimiser: Optimiser, local: Store, cycle: int) -> None:
    kept = within("optimiser", local)
    if kept and int(kept["cycle"]) == cycle:
        optimiser.steps = int(kept["steps"])
        optimiser.moments = [moment for _, moment in sorted(within("moments", kept).items())]


def windows(space: Workspace, contexts: Contexts) -> Iterator[Contexts]:
    count = max(WINDOW_VALUES // max(space.network.layout.size, 1), 1)
    return (contexts[start : start + count] for start in range(0, len(contexts), count))


def stacks(
    space: Workspace,
    contexts: Contexts,
    pack: Pack,
    round_: int,
    work: tuple[int, int | None, int | None],
) -> Iterator[tuple[Contexts, batches.Timetable]]:
    """Groups of sites with similar amounts of work, and their batches."""
    network, (size, epochs, steps) = space.network, work
    compared, drawn = space.hosted.columns.compared, dict[int, Any]()
    for node in (context.node_id for context in contexts):
        plan = size, space.random(node, round_), epochs, steps
        if compared:
            drawn[node] = pair_batches.draw_pair_batches(space.site_labels(node), *plan)
        else:
            drawn[node] = batches.draw(pack.rows[node], *plan)
    shapes = {n: (len(own), min(size, len(pack.rows[n]))) for n, own in drawn.items()}
    waiting = sorted(contexts, key=lambda context: shapes[context.node_id], reverse=True)
    widest = max(width for _, width in shapes.values())
    each = max(network.layout.size, widest * pack.data.inputs.shape[1], 1)
    hooked = any(map(space.having, (*LOSSES, "held_weights")))
    alone = not network.stacks or space.hosted.study.training.keep_optimizer or hooked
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


def _either(mask: Tensor | None, other: Tensor | None) -> Tensor | None:
    return other if mask is None else mask if other is None else mask | other
