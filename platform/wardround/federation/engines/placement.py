"""Decides the number of workers, their resources, and the sites that each hosts."""

import math
from collections.abc import Mapping, Sequence

from wardround.errors import InputError
from wardround.federation.site.memory import MOST_WORKERS
from wardround.federation.site.workspace import HostedSites
from wardround.study.run_keys import Engine

BASE_MEMORY, COPIES = 2**29, 5
"""A worker needs about this many bytes, and this many times its inputs."""


def workers_within(engine: Engine, each: float, shared: float = 0) -> int | None:
    """How many workers fit in `engine.memory_gb`, given their own and shared input bytes."""
    if engine.memory_gb is None:
        return None
    room = (engine.memory_gb * 2**30 - COPIES * shared) // (BASE_MEMORY + COPIES * each)
    if room < 1:
        need = (BASE_MEMORY + COPIES * (each + shared)) / 2**30
        raise InputError(f"One worker needs about {need:.1f} GB. Raise engine.memory_gb.")
    return int(room)


def pool_shape(
    engine: Engine, most: int, nodes: Sequence[Mapping[str, float]]
) -> tuple[int, float, float]:
    """How many actors there are, and the CPUs and the share of a GPU that each gets."""
    nodes = [node for node in nodes if node.get("CPU")]
    gpus = 0 if engine.device == "cpu" else sum(int(node.get("GPU", 0)) for node in nodes)
    nodes = [node for node in nodes if node.get("GPU") or not gpus]
    if not nodes:
        raise InputError("The Ray cluster has no node with a CPU to spare.")
    usual = sum(min(max(int(node["CPU"]), 1), MOST_WORKERS) for node in nodes)
    count, share = min(engine.workers or usual, most), 0.0
    if gpus and engine.gpu_share:
        share, room = engine.gpu_share, gpus * _fitting(1, engine.gpu_share)
        if engine.workers and count > room:
            raise InputError(
                f"{count} workers with {share} of a GPU each do not fit on {gpus:g}. "
                "Lower engine.workers or engine.gpu_share."
            )
        count = min(count, room)
    elif gpus:
        share = _floor(1 / math.ceil(count / gpus))  # A share cannot span two GPUs.

    def fit(cpus: float) -> bool:
        places = (
            min(_fitting(x["CPU"], cpus), x["GPU"] * _fitting(1, share) if share else count)
            for x in nodes
        )
        return sum(places) >= count

    sizes = {x["CPU"] // n or _floor(x["CPU"] / n) for x in nodes for n in range(1, count + 1)}
    return count, max(filter(fit, sizes)), share


def place_sites(hosted: HostedSites, workers: int) -> dict[int, int]:
    """Assigns sites to workers: the costliest first, each to the least loaded worker."""
    training, cost = hosted.study.training, {}
    for node, site in hosted.sites.items():
        sizes = [*map(len, site.streams["train"])]
        # Counted steps cost the same at any site that can fill a batch.
        most = math.inf if training.local_epochs else training.batch_size
        cost[node] = 1 + sum(min(size, most) for size in sizes)
        cost[node] += sum(sizes) // training.rounds  # The passes at a stage's end.
    load, place = [0.0] * workers, {}
    for node in sorted(cost, key=cost.__getitem__, reverse=True):
        place[node] = load.index(min(load))
        load[place[node]] += cost[node]
    return place


def _fitting(whole: float, part: float) -> int:
    return int(whole / part + 1e-9)


def _floor(share: float) -> float:
    return math.floor(share * 1000) / 1000
