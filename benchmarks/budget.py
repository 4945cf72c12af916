"""Size, step time and memory of the default progressive recipe over 30 stages.

    python benchmarks/budget.py CIFAR10

CIFAR10 is as for `data.source.path`. Each stage has 320 images, on the narrow ConvNet.
"""

import statistics
import sys
import tempfile
import time
from dataclasses import dataclass

import psutil

import wardround

STAGES, ROUNDS, STEPS = 30, 4, 10
TICKS, MEMORY = {}, {}


@dataclass(frozen=True)
class Meter(wardround.Strategy):
    def stop(self, server):
        TICKS.setdefault(server.stage, []).append(time.perf_counter())
        MEMORY[server.stage] = psutil.Process().memory_info().rss / 1e6
        return False


def main():
    sizes = {"batches": STAGES, "train": 32 * STEPS, "validation": 10, "test": 10}
    keys = {"data.source": {"name": "cifar10", "path": sys.argv[1]} | sizes}
    keys |= {"stream.stages": STAGES, "training.rounds": ROUNDS}
    keys |= {"strategies": ["default", "__main__:Meter"]}
    with tempfile.TemporaryDirectory() as out:
        size = wardround.run("cifar10-small", out, set=keys).cycles.set_index("stage")["size"]
    for first in range(1, STAGES, 5):
        stages = range(first, first + 5)
        seconds = statistics.median(TICKS[stage][-1] - TICKS[stage][0] for stage in stages)
        print(
            f"stages {first:2} to {stages[-1]:2}: {size[stages].max():9,} weights, "
            f"{1000 * seconds / (ROUNDS - 1) / STEPS:5.1f} ms a step, {MEMORY[stages[-1]]:5.0f} MB"
        )


if __name__ == "__main__":
    main()
