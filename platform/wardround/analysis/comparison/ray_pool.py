"""Spreads whole runs over Ray's actors, each on the local engine."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from wardround.analysis.comparison.jobs import COST, Finished, execute, execute_away, scenario_of
from wardround.analysis.comparison.plan import Job
from wardround.federation.engines.placement import pool_shape
from wardround.federation.engines.ray_runtime import Runtime, WorkerLostError
from wardround.federation.engines.ray_workers import LIVES, Worker
from wardround.runs import folder as folders
from wardround.study import Study
from wardround.study.plugin_files import PluginFiles
from wardround.study.run_keys import Engine


class RayPool:
    """A cluster's workers get each run's examples, and send its files back."""

    def __init__(
        self, runtime: Runtime, studies: Sequence[Study], engine: Engine, root: Path, most: int
    ) -> None:
        count, cpus, self._gpus = pool_shape(engine, most, runtime.nodes())
        self._runtime, self._root, self._threads = runtime, root, max(int(cpus), 1)
        self._plugin_files = None if runtime.private else PluginFiles.of(studies)
        self._idle = [runtime.start_actor(Worker, cpus, self._gpus) for _ in range(count)]
        self._settled: list[Any] = []

    def __call__(self, batch: Sequence[Job]) -> Iterator[tuple[int, Finished]]:
        waiting, busy, deaths = list(range(len(batch)))[::-1], dict[Any, Any](), Counter[int]()
        while waiting or busy:
            try:
                if waiting and (self._root / batch[waiting[-1]].folder / COST).exists():
                    yield (position := waiting.pop()), execute(batch[position], self._root)
                elif waiting and self._idle:
                    position, actor = waiting.pop(), self._idle.pop()
                    busy[self._begin(actor, batch[position])] = position, actor
                else:
                    position, actor = busy.pop(done := self._runtime.first_of(list(busy)))
                    finished = self._end(batch[position], self._runtime.get(done))
                    self._idle.append(actor)
                    yield position, finished
            except WorkerLostError:
                deaths[position] += 1
                if deaths[position] > LIVES:
                    raise
                self._runtime.dismiss(actor)
                waiting.append(position)
                self._idle.append(self._runtime.start_actor(Worker, 0, self._gpus))

    def _begin(self, actor: Any, job: Job) -> Any:
        runtime = self._runtime
        if actor not in self._settled:
            runtime.get(runtime.placed(actor).settle.remote(self._threads, self._plugin_files))
            self._settled.append(actor)
        if runtime.private:
            return actor.call.remote(execute, job, self._root)
        return actor.call.remote(execute_away, job, scenario_of(job).portable())

    def _end(self, job: Job, found: Any) -> Finished:
        if self._runtime.private:
            found = found, {}
        finished: Finished = found[0]
        if files := found[1]:
            shutil.rmtree(folder := self._root / job.folder, ignore_errors=True)
            folder.mkdir(parents=True)
            for name in sorted(files, key=lambda x: (x != folders.RECORD, x == COST)):
                with folders.replacing(folder / name) as partial:
                    partial.write_bytes(files[name])
        return finished
