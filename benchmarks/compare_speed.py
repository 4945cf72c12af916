"""Times `compare` on pbc, 5 methods x 10 seeds, beside fifty separate commands.

python benchmarks/compare_speed.py
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

METHODS, SEEDS = ["default", "dmopwc", "ewc", "fine-tune", "pooled"], 10


def seconds(*arguments):
    began = time.perf_counter()
    command = [sys.executable, "-m", "wardround", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def main(folder):
    together = seconds(
        "compare", "pbc", "--methods", ",".join(METHODS), "--seeds", SEEDS, "--out", folder / "all"
    )
    apart, gap = 0.0, 0.0
    for method in METHODS:
        for seed in range(SEEDS):
            out = folder / f"{method}-{seed}"
            apart += seconds(
                "run", "pbc", "--seed", seed, "--set", f"strategies=['{method}']", "--out", out
            )
            runs = out, folder / "all" / method / f"seed-{seed}"
            alone, inside = (pd.read_csv(run / "predictions.csv")["predicted"] for run in runs)
            gap = max(gap, (alone - inside).abs().max())
    print(f"compare {together:.1f} s, separate commands {apart:.1f} s: {apart / together:.1f} x")
    print(f"The largest difference between their forecasts is {gap:.1e}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
