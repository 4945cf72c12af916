"""Calls the strategies' hooks at a site."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, TypeVar

import torch
from torch import Tensor

from wardround.federation import records
from wardround.federation.messages import ModelRequest
from wardround.federation.site.workspace import Workspace
from wardround.learning.inputs.batch import Batch
from wardround.payloads import under, within
from wardround.strategy import Moment, Site, Store, call, overrides

Q = TypeVar("Q", bound=ModelRequest[Any])


class Hooks:
    """The hooks of one site for one request. `close` saves what they did to its stores."""

    def __init__(
        self,
        space: Workspace,
        context: records.Context,
        moments: Sequence[Moment],
        ask: str,
        **more: Any,
    ) -> None:
        self.space, self.context, node = space, context, context.node_id
        pack, local = space.pack("train"), space.recall(context)
        rows = slice(pack.rows[node].start, pack.rows[node].stop)
        data = pack.data[rows]
        self.views = [
            Site(
                **vars(moment),
                name=space.hosted.sites[node].name,
                share=space.count(node) / max(moment.examples, 1),
                local=within(part, local),
                data=data,
                independence=pack.independence[rows],
                random=space.random(node, moment.round, ask, part),
                raw=partial(space.raw, node),
                encode=space.encode,
                widest=space.widest(node),
                records=pack.examples[rows],
                **more,
            )
            for part, moment in enumerate(moments)
        ]

    def each(self, hook: str, *arguments: Any) -> dict[int, Any]:
        """Calls a hook of each strategy that has it, and returns the results by their place."""
        return {
            part: call(s, hook, self.views[part], *arguments) for part, s in self.space.having(hook)
        }

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor | float]:
        """Returns the outputs and extra loss, from one pass so BatchNorm sees old and new rows."""
        guests = {part: x for part, x in self.each("join").items() if x is not None}
        whole = reduce(Batch.followed_by, guests.values(), batch)
        outputs, others = self.space.network(whole), list[Tensor]()
        if guests:
            outputs, *others = outputs.split_with_sizes([len(batch), *map(len, guests.values())])
        for (part, guest), own in zip(guests.items(), others, strict=True):
            self.views[part].joined = guest, own
        return outputs, reduce(operator.add, self.each("loss", batch, outputs).values())

    def correct(self, weights: Tensor, gradient: Tensor) -> None:
        for strategy, view in zip(self.space.method, self.views, strict=True):
            if overrides(strategy, "penalty"):
                leaf = weights.detach().requires_grad_()
                penalty = call(strategy, "penalty", view, leaf)
                if isinstance(penalty, Tensor) and penalty.requires_grad:
                    gradient.add_(torch.autograd.grad(penalty, leaf)[0])
            if overrides(strategy, "correct"):
                call(strategy, "correct", view, weights, gradient)

    def reports(self, weights: Tensor) -> Store:
        found = self.each("report", weights).items()
        return {k: v for part, own in found for k, v in under(part, own).items()}

    def one(self, part: int, hook: str, *arguments: Any, **changes: Any) -> Store:
        """Calls a hook that returns tensors, of the strategy at `part` alone."""
        view = replace(self.views[part], **changes)
        tensors: Store = call(self.space.method[part], hook, view, *arguments)
        return tensors

    def close(self) -> None:
        local = {k: v for i, view in enumerate(self.views) for k, v in under(i, view.local).items()}
        if local or records.LOCAL in self.context.state:
            self.space.store(self.context, local, *(f"{i}/" for i in range(len(self.views))))


def personalised(space: Workspace, context: records.Context, request: Q) -> Q:
    """Returns the request with the site's own weights and buffers, as its strategies set them."""
    shared, network = space.load(request), space.network
    weights, buffers = shared.clone(), network.buffers()
    hooks = Hooks(space, context, space.moments(request.round, shared), "own", scored=request.final)
    hooks.each("own", network.layout.split(weights) | buffers)
    held = network.held(space.pruned)
    weights = weights if held is None else shared.where(held, weights)
    return replace(request, weights=weights.cpu(), buffers={k: x.cpu() for k, x in buffers.items()})
