"""Spreads whole runs over this machine's cores, or over Ray."""

import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil
import threadpoolctl
import torch

from wardround.comparison.jobs import Finished, execute
from wardround.comparison.plan import Job
from wardround.study.run_keys import Engine

Pool = Callable[[Sequence[Job]], Iterator[tuple[int, Finished]]]
"""Gives each job's position and result, in the order in which they finish."""


@contextmanager
def start_pool(engine: Engine, root: Path, jobs: int, memory: int) -> Iterator[Pool]:
    """`memory` is what one run is expected to need. No worker outlives the block."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    room = max(psutil.virtual_memory().available // memory, 1)
    workers = min(engine.workers or min(cores, room), jobs)
    if engine.name == "ray":
        with _ray_pool(engine, root, min(jobs, engine.workers or room)) as pool:
            yield pool
    # Forked workers start with all libraries loaded, but only Linux without CUDA can fork safely.
    elif workers > 1 and sys.platform == "linux" and not torch.cuda.is_available():
        with _forked_pool(root, workers) as pool:
            yield pool
    else:
        yield lambda batch: enumerate(execute(job, root) for job in batch)


@contextmanager
def _forked_pool(root: Path, workers: int) -> Iterator[Pool]:
    context = multiprocessing.get_context("fork")
    others = set(multiprocessing.active_children())
    executor = ProcessPoolExecutor(workers, context, _become_worker, (os.getpid(),))

    def pool(batch: Sequence[Job]) -> Iterator[tuple[int, Finished]]:
        futures = {executor.submit(execute, job, root): i for i, job in enumerate(batch)}
        return ((futures[future], future.result()) for future in as_completed(futures))

    try:
        executor.submit(int).result()  # Forks now, before a progress bar's thread exists.
        yield pool
    except BaseException:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()  # Its run can be resumed.
        raise
    finally:
        executor.shutdown(cancel_futures=True)


def _become_worker(parent: int) -> None:
    """OpenMP's threads do not survive a fork, so a worker has one; and it dies with its parent."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    threading.Thread(target=watch, daemon=True).start()


class RayWorker:
    """An actor that does whole runs, each on the local engine."""

    def __init__(self, threads: int) -> None:
        importlib.import_module("wardround.simulation")
        torch.set_num_threads(threads)
        threadpoolctl.threadpool_limits(threads)

    def execute(self, job: Job, root: Path) -> Finished:
        return execute(job, root)


@contextmanager
def _ray_pool(engine: Engine, root: Path, most: int) -> Iterator[Pool]:
    from wardround.engines.ray_grid import pool_shape
    from wardround.engines.ray_runtime import ray_runtime

    with ray_runtime() as runtime:
        count, cpus, gpus = pool_shape(engine, most, runtime.resources())
        arguments = cpus, gpus, max(int(cpus), 1)
        actors = [runtime.start_actor(RayWorker, *arguments) for _ in range(count)]

        def pool(batch: Sequence[Job]) -> Iterator[tuple[int, Finished]]:
            waiting, idle = list(enumerate(batch))[::-1], list(actors)
            busy: dict[Any, tuple[int, Any]] = {}
            while waiting or busy:
                while waiting and idle:
                    (position, job), actor = waiting.pop(), idle.pop()
                    busy[actor.execute.remote(job, root)] = position, actor
                done = runtime.first_of(list(busy))
                position, actor = busy.pop(done)
                idle.append(actor)
                yield position, runtime.get(done)

        yield pool
