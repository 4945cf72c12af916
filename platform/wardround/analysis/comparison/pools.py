"""Spreads whole runs over this machine's cores, or over Ray."""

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

import psutil
import threadpoolctl
import torch

from wardround.analysis.comparison.jobs import Finished, execute
from wardround.analysis.comparison.plan import Job
from wardround.federation.engines.placement import BASE_MEMORY, COPIES, workers_within
from wardround.study import Study
from wardround.study.run_keys import Engine

Pool = Callable[[Sequence[Job]], Iterator[tuple[int, Finished]]]
"""Gives each job's position and result, in the order in which they finish."""


@contextmanager
def start_pool(
    studies: Sequence[Study], engine: Engine, root: Path, jobs: int, inputs: int
) -> Iterator[Pool]:
    """Starts workers that end with the block. `inputs` is the size of a run's inputs in bytes."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    jobs = min(jobs, workers_within(engine, inputs) or jobs)
    if not (engine.workers or (engine.name == "ray" and engine.address)):
        room = psutil.virtual_memory().available // (BASE_MEMORY + COPIES * inputs)
        jobs = min(jobs, max(room, 1))
    workers = min(engine.workers or cores, jobs)
    if engine.name == "ray":
        from wardround.analysis.comparison.ray_pool import RayPool
        from wardround.federation.engines.ray_runtime import ray_runtime

        with ray_runtime(engine.address) as runtime:
            yield RayPool(runtime, studies, engine, root, jobs)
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
    """Makes a worker die with its parent, and use one thread, as OpenMP's do not survive a fork."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    threadpoolctl.threadpool_limits(1)
    threading.Thread(target=watch, daemon=True).start()
