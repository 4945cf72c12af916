"""Times a federated round in Wardround, pfl and Flower's simulation, in turn.

    python benchmarks/rounds.py [--repeats N] [--workloads NAME...] [--contenders NAME...]

Each run is a fresh process. A round's time is the mean over all rounds after the third.
"""

import argparse
import json
import statistics
import subprocess
import sys

from workload import Workload

WORKLOADS = {
    "10x32": Workload(10, 32, rounds=60),
    "100x32": Workload(100, 32, rounds=25),
    "100x32-unequal": Workload(100, 32, rounds=25, unequal=True),
    "4x120000": Workload(4, 120_000, rounds=14),
}
CONTENDERS = ["local", "pfl", "ray", "flower"]
RATIOS = [("pfl", "local"), ("flower", "local"), ("flower", "ray")]
WARM_UP = 3


def measure(contender, workload):
    from contenders import CONTENDERS

    ends, rmse = CONTENDERS[contender](WORKLOADS[workload])
    seconds = (ends[-1] - ends[WARM_UP - 1]) / (len(ends) - WARM_UP)
    print(json.dumps({"ms": 1000 * seconds, "rmse": rmse}))


def in_fresh_process(contender, workload):
    command = [sys.executable, __file__, "--one", contender, workload]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return measure(*options.one)
    for workload in options.workloads:
        runs = [
            {name: in_fresh_process(name, workload) for name in options.contenders}
            for _ in range(options.repeats)
        ]
        ms = {name: statistics.median(run[name]["ms"] for run in runs) for name in runs[0]}
        print(workload)
        for name, result in runs[0].items():
            print(f"  {name:8}{ms[name]:9.1f} ms a round, test RMSE {result['rmse']:.3f}")
        for peer, engine in RATIOS:
            if peer in ms and engine in ms:
                print(f"  {engine} is {ms[peer] / ms[engine]:.1f} x {peer}", flush=True)
        errors = [result["rmse"] for result in runs[0].values()]
        if max(errors) > 1.03 * min(errors):
            sys.exit("The contenders did not reach the same error, so their work was not equal.")
    return None


if __name__ == "__main__":
    main()
