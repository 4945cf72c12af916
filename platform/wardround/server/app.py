"""The study's loop over stages and rounds, as a Flower ServerApp."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from wardround import seeds
from wardround.errors import DivergedError, InputError
from wardround.learning import latim
from wardround.learning.network import Network
from wardround.learning.proximal import Regulariser
from wardround.learning.threads import threads_for
from wardround.parcels import Parcel, within
from wardround.protocol import Ask, Context, Grid, RecordDict, ServerApp
from wardround.scenario.encoder import build_network
from wardround.scenario.encoding import Encoding
from wardround.scenario.examples import Columns
from wardround.scenario.survey import Survey
from wardround.server import pace, scoring
from wardround.server.federation import Federation
from wardround.server.merging import Merge
from wardround.server.state import State
from wardround.strategy import Server, Strategy, overrides
from wardround.study import Study

NEWTON_STEPS = 10
DIVERGED = 1e6
"""A loss this many times the stage's first has diverged, though it is still finite."""


@dataclass(frozen=True)
class Plan:
    """What the server knows before it asks anything."""

    study: Study
    columns: Columns
    sites: Sequence[str]
    stages: int


def server_app(plan: Plan, state: State, watch: Callable[[State], None]) -> ServerApp:
    """Carries `state` to the study's end. `watch` sees it after each round and each stage."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        loop = Loop(plan, state, grid)
        while state.stage <= plan.stages:
            if not state.round:
                with threads_for(max(len(state.weights), 64 * len(plan.columns.numbers))):
                    loop.open_stage()
            pixels = 64 * plan.columns.image_size**2
            busiest = max(len(plan.sites), sum(state.counts) / 64)
            with threads_for(max(len(state.weights) * busiest * (not pixels), pixels)):
                while any(state.counts) and state.round < state.lead + plan.study.training.rounds:
                    (loop.pretrain_round if state.round < state.lead else loop.train_round)()
                    watch(state)
                loop.close_stage()
            watch(state)

    return app


def serve(plan: Plan, state: State, grid: Grid, watch: Callable[[State], None]) -> None:
    """Runs the ServerApp on a simulated grid."""
    server_app(plan, state, watch)(grid, Context(0, 0, {}, RecordDict(), {}))


class Loop:
    """The steps of a stage. Between any two of them, `state` is complete."""

    def __init__(self, plan: Plan, state: State, grid: Grid) -> None:
        self.plan, self.state, self.study = plan, state, plan.study
        self.method = plan.study.method()
        self.federation = Federation(grid, state, plan.study.model.model_dump())
        self._network: tuple[Encoding, Network] | None = None
        self.everyone = range(len(plan.sites))

    def open_stage(self) -> None:
        """Surveys the new rows, and grows the encoding and the model to fit them."""
        state, total = self.state, None
        state.counts, state.pairs, state.lead = [], [], 0
        for reply in self.federation.ask(Ask.SURVEY, self.everyone, {}):
            parts = reply.parts()
            state.pairs.append(parts.pop("pairs"))
            state.counts.append(parts["examples"])
            total = total + Survey(**parts) if total else Survey(**parts)
        if not (total and total.examples):
            return
        state.encoding = state.encoding.extend(total, self.plan.columns, first=not state.layout)
        if self.study.arrangement().retrains:
            state.forget()
        pretraining = self.study.pretraining
        if pretraining and any(state.pairs) and (pretraining.every_stage or not state.layout):
            state.lead = pretraining.rounds
        self._grow()

    def pretrain_round(self) -> None:
        """FedAvg on the self-supervised loss. Strategies act on the supervised phase alone."""
        state, options = self.state, self.study.pretraining
        assert options
        sites, merge = [site for site, count in enumerate(state.pairs) if count], Merge(False)
        facts = pace.instructions(pace.pretraining_of(self.study), state, state.pairs, state.round)
        if options.method == "byol" and not state.round:
            state.target = {"target": state.weights}
        replies = self.federation.ask(Ask.PRETRAIN, sites, facts, **state.target)
        losses = self._merge(merge, replies, {site: state.pairs[site] for site in sites})
        self._finish_round(merge.result()[0], merge, losses | {"pretraining": True})
        if state.target:
            steps = (
                facts["steps"] or facts["epochs"] * sum(state.pairs) / len(sites) / facts["batch"]
            )
            state.target = {
                "target": state.weights.lerp(state.target["target"], options.decay**steps)
            }
        if state.round == state.lead:
            sums = self.federation.total(Ask.INSPECT, sites, {})["states"]
            state.target, state.diversity = {}, list(latim.diversity(sums))

    def train_round(self) -> None:
        state, training = self.state, self.study.training
        if state.round == state.lead:
            self._prepare()
        views = self._views(state.round + 1)
        sites = self._select(views)
        merge = Merge(keep_all=any(overrides(strategy, "combine") for strategy in self.method))
        facts = pace.instructions(training, state, state.counts, state.round - state.lead)
        replies = self.federation.ask(Ask.TRAIN, sites, facts)
        losses = self._merge(merge, replies, {site: state.counts[site] for site in sites})
        self._finish_round(self._aggregate(merge, views, sites), merge, losses)
        if training.keep_best:
            scoring.remember_if_best(self.federation)

    def _prepare(self) -> None:
        state, sites = self.state, self._trainers()
        for strategy, view in self._views(state.round + 1):
            strategy.prepare(view)
        if pace.needs_probe(self.study.training):
            found = zip(sites, self.federation.ask(Ask.PROBE, sites, {}), strict=True)
            weighted = [state.counts[site] * reply.facts["sharpness"] for site, reply in found]
            state.sharpness = sum(weighted) / sum(state.counts)

    def _merge(
        self, merge: Merge, replies: Iterable[Parcel], counts: dict[int, int]
    ) -> dict[str, Any]:
        """Takes the replies in, and returns the round's mean losses."""
        state, examples = self.state, sum(counts.values())
        loss, validation, validated = 0.0, 0.0, 0
        fresh = state.round in (0, state.lead)
        state.first_loss *= not fresh
        for (site, count), reply in zip(counts.items(), replies, strict=True):
            if fresh:
                state.first_loss = max(state.first_loss, reply.facts["first_loss"])
            if not reply.facts["loss"] <= DIVERGED * (1 + state.first_loss):
                raise self._diverged(f"at site '{self.plan.sites[site]}'")
            merge.take(reply, count / examples)
            own, number = reply.facts.get("validation", (0, 0))
            loss += reply.facts["loss"] * count / examples
            validation, validated = validation + own, validated + number
        return {"loss": loss, "validation_loss": validation / validated if validated else None}

    def _finish_round(self, weights: Tensor, merge: Merge, losses: dict[str, Any]) -> None:
        state = self.state
        if not math.isfinite(weights.sum()):
            raise self._diverged("in the merged weights")
        state.weights, state.buffers, state.round = weights, merge.buffers, state.round + 1
        state.curve.append({"stage": state.stage, "round": state.round} | losses)

    def close_stage(self) -> None:
        state = self.state
        if state.best:
            state.weights, state.buffers = state.best["weights"], within("buffers", state.best)
            state.best = {}
        if any(state.counts):
            self._consolidate()
        if state.layout:
            scoring.score_stage(self.federation, self.plan.columns)
        state.stage, state.round = state.stage + 1, 0

    @property
    def network(self) -> Network:
        """For the encoding as it stands."""
        encoding, study = self.state.encoding, self.study
        if self._network is None or self._network[0] is not encoding:
            network = build_network(study.architecture(), encoding, self.plan.columns, study.seed)
            self._network = encoding, network
        return self._network[1]

    def _grow(self) -> None:
        state, network = self.state, self.network
        old, layout, buffers = state.layout, network.layout, network.buffers()
        if old is None:
            state.weights = network.first_weights
        elif old.shapes != layout.shapes:
            state.weights = layout.carry(state.weights, old)
            state.shared = [layout.follow(store, old) for store in state.shared]
            state.private = [layout.follow(store, old) for store in state.private]
        for name, buffer in state.buffers.items():
            buffers[name][tuple(map(slice, buffer.shape))] = buffer
        state.layout, state.buffers = layout, buffers

    def _trainers(self) -> list[int]:
        return [site for site, count in enumerate(self.state.counts) if count]

    def _views(self, round_: int) -> list[tuple[Strategy, Server]]:
        state, study = self.state, self.study
        sites = {self.plan.sites[site]: state.counts[site] for site in self._trainers()}
        known = state.stage, study.stream.stages or 1, round_, sum(state.counts), self.network
        return [
            (
                strategy,
                Server(
                    *known,
                    weights=state.weights,
                    shared=state.shared[part],
                    private=state.private[part],
                    sites=sites,
                    random=seeds.generator(study.seed, "server", state.stage, round_, part),
                ),
            )
            for part, strategy in enumerate(self.method)
        ]

    def _select(self, views: list[tuple[Strategy, Server]]) -> list[int]:
        names: Sequence[str] = [self.plan.sites[site] for site in self._trainers()]
        for strategy, view in views:
            names = strategy.select(view, names)
        chosen = set(names)
        sites = [site for site in self._trainers() if self.plan.sites[site] in chosen]
        if not sites:
            raise InputError(f"The strategies select no site in stage {self.state.stage}.")
        return sites

    def _aggregate(
        self, merge: Merge, views: list[tuple[Strategy, Server]], sites: list[int]
    ) -> Tensor:
        weights, reach = merge.result()
        if merge.all:
            stack, examples = torch.stack(merge.all), torch.tensor(self.state.counts)[sites]
            for strategy, view in views:
                combined = strategy.combine(view, stack, examples)
                weights = weights if combined is None else combined
        if reach is not None:
            terms = [term for strategy, view in views for term in strategy.regularise(view)]
            Regulariser(terms, views[0][1].layout).step(weights, reach, weights, NEWTON_STEPS)
        for part, (strategy, view) in enumerate(views):
            weights = strategy.update(view, weights, within(part, merge.reports))
        return weights

    def _diverged(self, where: str) -> DivergedError:
        state, rate = self.state, self.study.training.learning_rate
        fix = f'Lower training.learning_rate from {rate}, or set it to "auto"'
        if state.round < state.lead:
            fix = "Lower pretraining.learning_rate"
        elif rate == "auto":
            fix = "Look for extreme target values, or set a small training.learning_rate"
        return DivergedError(
            f"The loss diverged {where} in stage {state.stage}, round {state.round + 1}. {fix}."
        )

    def _consolidate(self) -> None:
        state, errors = self.state, {}
        if self.plan.columns.kind == "score":
            errors = self.federation.total(Ask.ERRORS, self._trainers(), {})
            errors["errors"] += state.intervals.get("errors", 0)
            state.intervals |= errors
        for part, strategy in enumerate(self.method):
            for attempt in itertools.count(1):
                summaries = {}
                if overrides(strategy, "summarise"):
                    sites, facts = self._trainers(), {"part": part}
                    summaries = self.federation.total(Ask.SUMMARISE, sites, facts, **errors)
                view = replace(self._views(state.round)[part][1], attempt=attempt)
                revision = strategy.consolidate(view, summaries)
                state.weights = revision.weights if revision else state.weights
                if not (revision and revision.again):
                    break
