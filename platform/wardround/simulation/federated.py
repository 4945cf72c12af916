"""The ordinary run: one server and its sites, on the study's engine."""

import time
from collections.abc import Iterable, Iterator, Mapping

from wardround.engines import start_engine
from wardround.engines.faults import FaultyGrid
from wardround.engines.grid import SiteGrid
from wardround.protocol import BODY, Message, get
from wardround.scenario.examples import SiteData
from wardround.server.app import serve
from wardround.server.state import State
from wardround.simulation.course import Course
from wardround.site import outbox

SECONDS = 5.0


def train_federated(course: Course) -> None:
    scenario, study = course.scenario, course.scenario.study
    holding, plan = course.parties(course.sites(), scenario.stages)
    with start_engine(holding, course.kept) as engine:
        grid = _LoggedGrid(engine, holding.sites, course.sent) if study.privacy else engine
        pooled = study.arrangement().pools
        if study.faults and not pooled:
            grid = FaultyGrid(grid, holding.sites, study.faults, study.seed)
        exact = (
            scenario.columns.kind != "score" or (pooled and study.faults)
        ) and not study.privacy
        fixed = study.engine.checkpoint_seconds
        due = time.monotonic() + (SECONDS if fixed is None else fixed)

        def watch(state: State) -> None:
            nonlocal due
            course.progress(
                state.stage,
                state.phase.done if state.phase.part < 0 else study.training.rounds,
                state.curve[-1]["loss"] if state.curve else None,
            )
            if state.round and time.monotonic() < due:
                return
            course.kept = engine.site_states()
            if not state.round and state.layout and exact:
                course.score_exactly(state.stage - 1)
            began = time.monotonic()
            course.save()
            now = time.monotonic()
            due = now + (max(SECONDS, 20 * (now - began)) if fixed is None else fixed)

        serve(plan, course.state, grid, watch)


class _LoggedGrid(SiteGrid):
    """Notes what each site sends, as a real one does for itself."""

    def __init__(
        self, inner: SiteGrid, sites: Mapping[int, SiteData], log: list[outbox.Entry]
    ) -> None:
        super().__init__(sites)
        self._inner, self._sites, self._log = inner, sites, log

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        messages = list(messages)
        for message, reply in zip(messages, self._inner.send_and_receive(messages), strict=True):
            meta, bodies = message.metadata, (get(x.content, BODY) for x in (message, reply))
            self._log += outbox.entries(
                self._sites[meta.dst_node_id].name, meta.message_type, *bodies
            )
            yield reply
