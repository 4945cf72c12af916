"""Calls the strategies' hooks at a site."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any, TypeVar

import torch
from torch import Tensor

from wardround.errors import HookError
from wardround.federation import records
from wardround.federation.messages import ModelRequest, Train, Update
from wardround.federation.site.local_training import LOSSES, train_further
from wardround.federation.site.parameters import OwnParameters
from wardround.federation.site.workspace import Workspace
from wardround.learning.inputs.batch import Batch
from wardround.learning.training.proximal import Regulariser
from wardround.payloads import under, within
from wardround.strategy import Moment, Site, Store, Strategy, overrides
from wardround.strategy.calling import call, learns, mistake, require_tensors
from wardround.strategy.reflection import words_of
from wardround.strategy.terms import FirstCall, term_fault

Q = TypeVar("Q", bound=ModelRequest[Any])
IN_A_ROUND = ("start", "held_weights", *LOSSES, "penalty", "correct", "report", "compress_update")
SHARED = "a site wrote to `shared`, which only the server does. Use `local`, or `report` it."


class Hooks:
    """The hooks of one site for one request. `close` saves what they did to its stores."""

    def __init__(
        self,
        space: Workspace,
        context: records.Context,
        request: ModelRequest[Any],
        moments: Sequence[Moment],
        ask: str,
        **more: Any,
    ) -> None:
        self.space, self.context, self.request, node = space, context, request, context.node_id
        pack, local = space.pack("train"), space.recall(context)
        rows = slice(pack.rows[node].start, pack.rows[node].stop)
        data = pack.data[rows]
        self._learned: dict[int, OwnParameters] = {}
        self._version = data.inputs._version
        if isinstance(request, Train):
            rate, size = request.steps.optimiser.rate, min(request.steps.batch, len(data))
            more |= {"training": True, "rate": rate, "batch_size": size}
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
                train=partial(train_further, space, context, request),
                **more,
            )
            for part, moment in enumerate(moments)
        ]

    def each(self, hook: str, *arguments: Any, weights: Tensor | None = None) -> dict[int, Any]:
        """Calls a hook of each strategy that has it, and returns the results by their place."""
        having = self.space.having(hook)
        return {part: self.one(part, hook, *arguments, weights=weights) for part, _ in having}

    def one(
        self, part: int, hook: str, *arguments: Any, weights: Tensor | None = None, **changes: Any
    ) -> Any:
        """Calls a hook between steps, with the module bound to `weights` or the aggregated ones."""
        view = replace(self.views[part], **changes) if changes else self.views[part]
        strategy, weights = self.space.method[part], view.weights if weights is None else weights
        # A change through a parameter's `data` leaves no other trace, and would reach other sites.
        guarded = "module" in words_of(type(strategy), Strategy)
        leaves, kept = view.network.bind(weights.clone() if guarded else weights), {*view.scratch}
        result = call(strategy, hook, view, *arguments)
        if guarded and not torch.cat([x.detach().flatten() for x in leaves]).equal(weights):
            raise self.mistake(part, hook, "changing the module's weights does nothing. Use `own`.")
        last = "compress_update" if overrides(strategy, "compress_update") else "report"
        if hook == last and view.scratch.keys() - kept:
            raise self.mistake(part, hook, "`scratch` ends with the round. Use `local`.")
        if not all(leaf.requires_grad for leaf in leaves):
            raise self.mistake(part, hook, "`requires_grad` holds nothing. Use `held_weights`.")
        return {k: x.detach() for k, x in result.items()} if isinstance(result, dict) else result

    def start(self) -> None:
        assert isinstance(self.request, Train)
        for part, _ in self.space.having("own_parameters"):
            if first := self.views[part].parameters:
                self._learned[part] = OwnParameters(first, self.request.steps.optimiser)
                self.views[part]._step.parameters = self._learned[part].named
        self.each("start")

    def held(self) -> Tensor | None:
        masks = [x.bool() for x in self.each("held_weights").values() if x is not None]
        return reduce(torch.logical_or, masks) if masks else None

    def loss(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor | float]:
        """An `ExtraLoss`, from one pass so that BatchNorm sees old and new rows together."""
        network, guests = self.space.network, dict[int, Batch]()
        for part, strategy in self.space.having("join"):
            with network.aside():
                guest = call(strategy, "join", self.views[part])
            guests |= {part: guest} if guest else {}
        features, whole = network.traced(reduce(Batch.followed_by, guests.values(), batch))
        sizes = [len(batch), *map(len, guests.values())]
        outputs, *others = whole.split_with_sizes(sizes) if guests else [whole]
        joined = {part: (guests[part], x) for part, x in zip(guests, others, strict=True)}
        own_features = cache(lambda: features()[: len(batch)])
        for part, view in enumerate(self.views):
            vars(view._step).update(features=own_features, joined=joined.get(part), read=False)
        task, terms = (self._terms(x, batch, outputs, whole) for x in ("task_loss", "loss"))
        for part, (guest, theirs) in joined.items():
            if self.views[part]._step.read:
                continue
            if learns(terms.get(part)):
                what = "it ignores `site.joined`, so the examples of `join` would teach nothing."
                raise self.mistake(part, "loss", what)
            if part not in terms:
                terms[part] = network.objective.loss(theirs, guest).mean()
        for view in self.views:
            view._step.features = None
        extra = sum(x.sum() for x in terms.values() if learns(x))
        return outputs, next(iter(task.values()), None), extra

    def _terms(self, hook: str, batch: Batch, outputs: Tensor, whole: Tensor) -> dict[int, Any]:
        network, terms = self.space.network, {}
        for part, strategy in self.space.having(hook):
            tried = (part, hook) in self.space.connected
            watch = nullcontext() if tried else FirstCall(outputs, batch.truth, batch.measured)
            with network.aside(), watch:
                term = terms[part] = call(strategy, hook, self.views[part], batch, outputs)
            if hook == "task_loss" and term.numel() not in (1, len(batch)):
                raise self.mistake(part, hook, "it should return one loss, or one an example.")
            if not learns(term):
                continue
            if not tried:
                tapes = (layer.tape or () for layer in network.dense)
                training = [whole, *network.leaves, *(x for tape in tapes for _, x in tape)]
                self._require_effect(part, hook, (batch, outputs), term, training)
            if part in self._learned:
                self._learned[part].add(term.mean())
        return terms

    def _require_effect(
        self, part: int, hook: str, arguments: Sequence[Any], term: Tensor, training: list[Tensor]
    ) -> None:
        view, strategy = self.views[part], self.space.method[part]
        training += (view._step.parameters or {}).values()
        if fault := term_fault(strategy, hook, view, arguments, term, training):
            raise self.mistake(part, hook, fault)
        self.space.connected.add((part, hook))

    def correct(self, weights: Tensor, gradient: Tensor) -> None:
        for part, strategy in enumerate(self.space.method):
            if overrides(strategy, "penalty"):
                self._add_penalty(part, weights, gradient)
            if overrides(strategy, "correct"):
                given = gradient.view_as(gradient)
                other = call(strategy, "correct", self.views[part], weights, given)
                other = given if other is None else other
                if other.data_ptr() != gradient.data_ptr():
                    gradient.copy_(other.detach())
        for learned in self._learned.values():
            learned.step()

    def _add_penalty(self, part: int, weights: Tensor, gradient: Tensor) -> None:
        leaf, tried = weights.detach().requires_grad_(), (part, "penalty") in self.space.connected
        with nullcontext() if tried else FirstCall():
            penalty = call(self.space.method[part], "penalty", self.views[part], leaf)
        if not learns(penalty):
            return
        if not tried:
            self._require_effect(part, "penalty", [leaf], penalty, [leaf])
        if part in self._learned:
            self._learned[part].add(penalty.sum())
        (slope,) = torch.autograd.grad(penalty.sum(), leaf, allow_unused=True)
        if slope is not None:
            gradient.add_(slope)

    def reports(self, weights: Tensor) -> Store:
        found = self.each("report", weights, weights=weights).items()
        return {k: v for part, own in found for k, v in under(part, own).items()}

    def finish(self, update: Update) -> None:
        """Ends a round: adds the strategies' own parameters, and compresses the update."""
        for part, own in self._learned.items():
            if self.views[part]._step.used and not own.reached:
                raise self.mistake(part, "", "its loss gives `site.parameters` no gradient.")
        update.parameters = {str(part): own.flat for part, own in self._learned.items()}
        for part, _ in self.space.having("compress_update"):
            sent = self.request.aggregated
            change = update.weights - (self.request.weights if sent is None else sent).to(
                update.weights
            )
            update.compressed = self.one(part, "compress_update", change)
            update.values = sum(x.numel() for x in update.compressed.values())
            update.weights = change.new_zeros(0)
        self.close()

    def close(self) -> None:
        local: Store = {}
        for part, view in enumerate(self.views):
            if view.data.inputs._version != self._version:
                what = "a hook changed `site.data` in place, which adds up over rounds. Use a copy."
                raise self.mistake(part, "", what)
            try:
                require_tensors(view.local, view.layout)
            except HookError as error:
                raise self.mistake(part, "", str(error)) from None
            if self.space.changed_shared(part):
                raise self.mistake(part, "", SHARED)
            local |= under(part, {name: x.detach() for name, x in view.local.items()})
        if local or records.LOCAL in self.context.state:
            self.space.store(self.context, local, *(f"{i}/" for i in range(len(self.views))))

    def mistake(self, part: int, hook: str, what: str) -> HookError:
        return mistake(self.space.method[part], hook, self.views[part], what)


def round_regulariser(space: Workspace, moments: Sequence[Moment]) -> Regulariser:
    """The strategies' terms for a round, which are the same at each site."""
    terms = []
    for part, strategy in space.having("regularise"):
        terms += call(strategy, "regularise", moments[part])
        if space.changed_shared(part):
            raise mistake(strategy, "regularise", moments[part], SHARED)
    return Regulariser(terms, space.network.layout)


def personalised(space: Workspace, context: records.Context, request: Q) -> Q:
    """Returns the request with the site's own weights and buffers, as its strategies set them."""
    shared, network = space.load(request), space.network
    weights, buffers = shared.clone(), network.buffers()
    moments = space.moments(request.round, shared)
    hooks = Hooks(space, context, request, moments, "own", scored=request.final)
    for part, _ in space.having("own"):
        model = network.layout.split(weights) | buffers
        given = {name: x.view_as(x) for name, x in model.items()}
        given |= hooks.one(part, "own", given) or {}
        for name, x in given.items():
            if name not in model or getattr(x, "shape", None) != model[name].shape:
                what = f"{name!r} is not one of the model's tensors, or has another shape."
                raise hooks.mistake(part, "own", what)
        changed = {k: x.clone() for k, x in given.items() if x.data_ptr() != model[k].data_ptr()}
        for name, x in changed.items():
            model[name].copy_(x.detach())
    hooks.close()
    held = network.held(space.pruned)
    weights = weights if held is None else shared.where(held, weights)
    on_host = {name: x.cpu() for name, x in buffers.items()}
    return replace(request, weights=weights.cpu(), aggregated=request.weights, buffers=on_host)
