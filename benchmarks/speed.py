"""Times Wardround and its peers in turn, checks that both did the same, and prints the ratios.

    python benchmarks/speed.py [PATH...] [--repeats N]

Every run is a fresh process on the same cores. The data is synthetic or bundled.
"""

import argparse
import functools

import commands
import kernels
import rounds
from workload import WORKLOADS

PATHS = {name: functools.partial(rounds.report, name) for name in WORKLOADS}
PATHS |= {"step": kernels.step, "fisher": kernels.fisher}
PATHS |= {name: getattr(commands, name) for name in ("start", "predict", "overhead", "compare")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", metavar="PATH", help=", ".join(PATHS))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    for name in options.paths or PATHS:
        for line in PATHS[name](options.repeats):
            print(f"{name}: {line}", flush=True)


if __name__ == "__main__":
    main()
