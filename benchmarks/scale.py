"""Many sites, many rounds and many runs; and the cost model of a round, beside measurements.

python benchmarks/scale.py
"""

import resource
import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import psutil
from scipy.optimize import nnls

import clock
import wardround
from workload import Cohort, Workload

TICKS = []
SHAPES = [(10, 32), (100, 32), (10, 1000), (30, 3000), (4, 30_000)]
HELD_BACK = [(1000, 32), (50, 500), (4, 120_000)]


@dataclass(frozen=True)
class Meter(wardround.Strategy):
    def update(self, server, merged, reports):
        state = server.model._state
        rss = psutil.Process().memory_info().rss
        TICKS.append((time.perf_counter(), rss, state.sent + state.received, len(server.weights)))
        return merged


def measure(sites, inputs, rounds):
    """In this process. Prints a round's seconds and bytes, the weights, and the memory."""
    keys = Workload(Cohort(sites, inputs), rounds, 0).keys() | {"strategies": ["__main__:Meter"]}
    with tempfile.TemporaryDirectory() as out:
        wardround.run(wardround.Study(**keys), out)
    ticks = np.array(TICKS)
    seconds, _, sent, _ = np.diff(ticks[1:], axis=0).mean(0)
    early, late = (
        ticks[at : at + max(rounds // 10, 1), 1].mean()
        for at in (rounds // 10, -max(rounds // 10, 1) + rounds)
    )
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(seconds, sent, ticks[0, 3], early, late, peak)


def measured(*shape):
    return [*map(float, clock.python(__file__, *shape)[1].split())]


def terms(sites, weights):
    return [1, sites, sites * weights]


def main():
    found = {shape: measured(*shape, 30) for shape in SHAPES}
    rows = np.array([terms(sites, x[2]) for (sites, _), x in found.items()])
    times = np.array([x[0] for x in found.values()])
    costs = nnls(rows / times[:, None], np.ones(len(times)))[0]
    print(
        "a round is {:.1f} ms + sites x ({:.2f} ms + weights x {:.1f} ns)".format(
            *costs * [1e3, 1e3, 1e9]
        )
    )
    found |= {shape: measured(*shape, 10) for shape in HELD_BACK}
    for (sites, inputs), (seconds, sent, weights, *_, peak) in found.items():
        fitted = "held back" if (sites, inputs) in HELD_BACK else "fitted"
        print(
            f"{sites:5} sites x {weights:10,.0f} weights, {fitted:9}",
            f"{1e3 * seconds:7.1f} ms (model {1e3 * costs @ terms(sites, weights):7.1f}),",
            f"{sent / 1e6:7.2f} MB (model {sites * (8 * weights + 350) / 1e6:7.2f}),",
            f"peak {peak / 1e9:.2f} GB",
        )
    *_, early, late, _ = measured(100, 32, 500)
    print(f"100 sites: {early / 1e6:.0f} MB in rounds 51-100, {late / 1e6:.0f} MB in 451-500")
    for engine in ("local", "ray") * 5:
        with tempfile.TemporaryDirectory() as out:
            wardround.run("pbc", out, engine=engine, set={"training.rounds": 2})
    print(f"children after ten runs, five on Ray: {psutil.Process().children(recursive=True)}")


if __name__ == "__main__":
    measure(*map(int, sys.argv[1:])) if sys.argv[1:] else main()
