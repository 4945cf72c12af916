"""Keeps an actor alive for a piece of work: one that dies is replaced, and begins it again."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

from wardround.federation.engines.ray_runtime import Runtime, WorkerLostError
from wardround.federation.engines.ray_workers import Worker
from wardround.study.plugin_files import PluginFiles

LIVES = 3
"""How often a worker is replaced for the same piece of work."""
Call = Callable[[Any], Any]
"""Calls a method of an actor, and returns Ray's reference to the result."""


class Seat:
    """A slot that holds one actor at a time. `prepare` is called for each new actor."""

    def __init__(
        self,
        runtime: Runtime,
        worker: type[Worker],
        resources: tuple[float, float],
        files: PluginFiles | None,
        prepare: Call | None = None,
    ) -> None:
        self._runtime, self._worker, self._gpus = runtime, worker, resources[1]
        self._settings, self._prepare = (max(int(resources[0]), 1), files), prepare
        self._actor, self._ready = runtime.start_actor(worker, *resources), False

    def begin(self, work: Call, deaths: int = 0) -> None:
        self._work, self._deaths = work, deaths
        with suppress(WorkerLostError):  # The work then fails too, and is begun again.
            if not self._ready:
                self._runtime.get(self._runtime.placed(self._actor).settle.remote(*self._settings))
                if self._prepare:
                    self._runtime.get(self._prepare(self._actor))
                self._ready = True
        self.follow(work)

    def follow(self, call: Call) -> None:
        """Asks for a further part of the same work."""
        self._pending = call(self._actor)

    @staticmethod
    def first_finished(seats: Collection["Seat"]) -> tuple["Seat", Any]:
        """Waits for one of these busy seats, and returns it with its result."""
        while True:
            pending = {seat._pending: seat for seat in seats}
            runtime = next(iter(seats))._runtime
            seat = pending[runtime.first_of(list(pending))]
            try:
                result, seat._pending = runtime.get(seat._pending), None
                return seat, result
            except WorkerLostError:
                if seat._deaths == LIVES:
                    raise
            runtime.dismiss(seat._actor)
            # It asks for no CPU, since the nodes that are left may have none free.
            seat._actor, seat._ready = runtime.start_actor(seat._worker, 0, seat._gpus), False
            seat.begin(seat._work, seat._deaths + 1)
