"""The study's loop over stages and rounds, as a Flower ServerApp."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wardround import seeds
from wardround.errors import DivergedError, InputError
from wardround.learning.network import Network
from wardround.learning.proximal import Regulariser
from wardround.learning.threads import threads_for
from wardround.parcels import Parcel, within
from wardround.protocol import Ask, Context, Grid, RecordDict, ServerApp
from wardround.scenario.encoder import build_network
from wardround.scenario.encoding import Encoding
from wardround.scenario.examples import Columns, Integers
from wardround.scenario.survey import Survey
from wardround.scoring import intervals
from wardround.scoring.metrics import measure
from wardround.server import pace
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
            with threads_for(len(state.weights) * max(len(plan.sites), sum(state.counts) / 64)):
                while any(state.counts) and state.round < plan.study.training.rounds:
                    loop.train_round()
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
        state.counts, state.first_loss = [], 0.0
        for reply in self.federation.ask(Ask.SURVEY, self.everyone, {}):
            survey = Survey(**reply.parts())
            state.counts.append(survey.examples)
            total = total + survey if total else survey
        if not (total and total.examples):
            return
        state.encoding = state.encoding.extend(total, self.plan.columns, first=not state.layout)
        if self.study.arrangement().retrains:
            state.forget()
        self._grow()
        if pace.needs_probe(self.study.training):
            sites = self._trainers()
            found = zip(sites, self.federation.ask(Ask.PROBE, sites, {}), strict=True)
            weighted = [state.counts[site] * reply.facts["sharpness"] for site, reply in found]
            state.sharpness = sum(weighted) / total.examples

    def train_round(self) -> None:
        state, views = self.state, self._views(self.state.round + 1)
        sites = self._select(views)
        examples = sum(state.counts[site] for site in sites)
        merge = Merge(keep_all=any(overrides(strategy, "combine") for strategy in self.method))
        loss, validation, validated = 0.0, 0.0, 0
        replies = self.federation.ask(
            Ask.TRAIN, sites, pace.instructions(self.study.training, state)
        )
        for site, reply in zip(sites, replies, strict=True):
            self._check(site, reply)
            merge.take(reply, state.counts[site] / examples)
            loss += reply.facts["loss"] * state.counts[site] / examples
            validation += reply.facts["validation"][0]
            validated += reply.facts["validation"][1]
        weights = self._aggregate(merge, views, sites)
        if not math.isfinite(weights.sum()):
            raise self._diverged("in the merged weights")
        state.weights, state.buffers, state.round = weights, merge.buffers, state.round + 1
        losses = {"loss": loss, "validation_loss": validation / validated if validated else None}
        state.curve.append({"stage": state.stage, "round": state.round} | losses)

    def close_stage(self) -> None:
        state = self.state
        if any(state.counts):
            self._consolidate()
        if state.layout:
            self._score()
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

    def _check(self, site: int, reply: Parcel) -> None:
        state = self.state
        if not state.round:
            state.first_loss = max(state.first_loss, reply.facts["first_loss"])
        if not reply.facts["loss"] <= DIVERGED * (1 + state.first_loss):
            raise self._diverged(f"at site '{self.plan.sites[site]}'")

    def _diverged(self, where: str) -> DivergedError:
        state, rate = self.state, self.study.training.learning_rate
        fix = f'Lower training.learning_rate from {rate}, or set it to "auto"'
        if rate == "auto":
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

    def _score(self) -> None:
        state = self.state
        if self.plan.columns.kind == "score":
            state.intervals["half_widths"] = self._calibrate()
        asked = self.federation.ask(Ask.SCORE, self.everyone, {}, **state.intervals)
        replies = [reply.parts() for reply in asked]
        labels = [reply.pop("labels") for reply in replies]
        state.scores[state.stage] = measure(replies, labels, self.plan.columns, state.encoding)

    def _calibrate(self) -> Tensor:
        units = torch.from_numpy(self.state.encoding.units)
        given = self.state.intervals | {"half_widths": units}

        def histogram(split: str) -> Integers:
            total = self.federation.total(Ask.CALIBRATE, self.everyone, {"split": split}, **given)
            return total["histogram"].numpy()

        return torch.from_numpy(intervals.calibrate(histogram)) * units
