"""The ordinary run: one server and its sites, on the study's engine."""

import time
from collections.abc import Iterable, Iterator, Mapping

from wardround.examples.arrays import SiteData
from wardround.federation.engines import start_engine
from wardround.federation.engines.faults import FaultyGrid
from wardround.federation.engines.grid import SiteGrid
from wardround.federation.privacy import sent_log
from wardround.federation.records import BODY, Message, get
from wardround.federation.server.app import serve
from wardround.federation.server.state import State
from wardround.runs.simulation.run import Run

SECONDS = 5.0


def train_federated(run: Run) -> None:
    scenario, study = run.scenario, run.scenario.study
    hosted, plan = run.parties(run.sites(), scenario.stages)
    with start_engine(hosted, run.kept) as engine:
        grid = _LoggedGrid(engine, hosted.sites, run.sent) if study.privacy else engine
        pooled = study.arrangement().pools
        if study.faults and not pooled:
            grid = FaultyGrid(grid, hosted.sites, study.faults, study.seed)
        exact = (
            scenario.columns.kind != "score" or (pooled and study.faults)
        ) and not study.privacy
        fixed = study.engine.checkpoint_seconds
        due = time.monotonic() + (SECONDS if fixed is None else fixed)

        def watch(state: State) -> None:
            nonlocal due
            run.progress(
                state.stage,
                state.phase.done if state.phase.part < 0 else study.training.rounds,
                state.curve[-1]["loss"] if state.curve else None,
            )
            if state.round and time.monotonic() < due:
                return
            run.kept = engine.site_states()
            if not state.round and state.layout and exact:
                run.score_exactly(state.stage - 1)
            began = time.monotonic()
            run.save()
            now = time.monotonic()
            due = now + (max(SECONDS, 20 * (now - began)) if fixed is None else fixed)

        serve(plan, run.state, grid, watch)


class _LoggedGrid(SiteGrid):
    """Notes what each site sends, as a real one does for itself."""

    def __init__(
        self, inner: SiteGrid, sites: Mapping[int, SiteData], log: list[sent_log.Entry]
    ) -> None:
        super().__init__(sites)
        self._inner, self._sites, self._log = inner, sites, log

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        messages = list(messages)
        for message, reply in zip(messages, self._inner.send_and_receive(messages), strict=True):
            meta, bodies = message.metadata, (get(x.content, BODY) for x in (message, reply))
            self._log += sent_log.entries(
                self._sites[meta.dst_node_id].name, meta.message_type, *bodies
            )
            yield reply
