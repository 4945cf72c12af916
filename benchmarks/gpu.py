"""A federated round on a GPU, beside the same study on the CPU and a plain torch loop on the GPU.

    python benchmarks/gpu.py [PATH...]

The rounds are those of speed.py. Ours is the median time between two rounds of a whole run, so it
includes messages and validation. The loop keeps everything on the GPU, and evaluates nothing.
"""

import copy
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import torch

import wardround
from workload import BATCH, WORKLOADS, loss

PATHS = ("10x32", "100x32", "wide", "node", "convnet")
TICKS = []


@dataclass(frozen=True)
class Clock(wardround.Strategy):
    def select(self, server, sites):
        TICKS.append(time.perf_counter())
        return sites


def ours(workload, device):
    """The seconds of a round, and the test score after the last."""
    TICKS.clear()
    keys = workload.keys() | {"strategies": ["__main__:Clock"], "engine": {"device": device}}
    with tempfile.TemporaryDirectory() as out:
        summary = wardround.run(wardround.Study(**keys), out, progress=False).summary
    return statistics.median(np.diff(TICKS)), summary["model"][0]


def plain_loop(workload, device):
    shared = workload.network().to(device)
    local, ticks = copy.deepcopy(shared), []
    sites = [(x.to(device), y.to(device)) for x, y in workload.prepared()[1]]
    optimiser = torch.optim.SGD(local.parameters(), workload.rate)
    for _ in range(workload.rounds):
        total = {name: torch.zeros_like(x).float() for name, x in shared.state_dict().items()}
        for x, y in sites:
            local.load_state_dict(shared.state_dict())
            for rows in torch.randperm(len(y), device=device).split(BATCH):
                optimiser.zero_grad()
                loss(local, x[rows], y[rows]).backward()
                optimiser.step()
            for name, own in local.state_dict().items():
                total[name].add_(own, alpha=1 / len(sites))
        shared.load_state_dict(total)
        torch.get_device_module(device).synchronize()
        ticks.append(time.perf_counter())
    return statistics.median(np.diff(ticks)), workload.score(shared.cpu())


def main(paths, device="cuda"):
    for path in paths or PATHS:
        workload = WORKLOADS[path]
        found = {"GPU": ours(workload, device), "CPU": ours(workload, "cpu")}
        if workload.cohort.visits == 1:
            found["loop"] = plain_loop(workload, device)
        shown = (f"{k} {1000 * x:.1f} ms, score {score:.3f}" for k, (x, score) in found.items())
        print(f"{path:8}", "; ".join(shown))


if __name__ == "__main__":
    main(sys.argv[1:])
