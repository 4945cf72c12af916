"""The ordinary run: one server and its sites, on the study's engine."""

import time

from wardround.engines import start_engine
from wardround.server.app import serve
from wardround.server.state import State
from wardround.simulation.course import Course


def train_federated(course: Course) -> None:
    scenario = course.scenario
    holding, plan = course.parties(course.sites(), scenario.stages)
    with start_engine(holding, course.kept) as grid:
        saved = time.monotonic()

        def watch(state: State) -> None:
            nonlocal saved
            course.progress(
                state.stage,
                state.phase.done if state.phase.part < 0 else scenario.study.training.rounds,
                state.curve[-1]["loss"] if state.curve else None,
            )
            if state.round and time.monotonic() - saved < scenario.study.engine.checkpoint_seconds:
                return
            course.kept = grid.site_states()
            if not state.round and state.layout and scenario.columns.kind != "score":
                course.score_exactly(state.stage - 1)
            course.save()
            saved = time.monotonic()

        serve(plan, course.state, grid, watch)
