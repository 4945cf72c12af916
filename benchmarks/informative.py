"""Random against informative pairs, on RetinaMNIST with a simulated grader.

    python benchmarks/informative.py RETINAMNIST.npz [SEEDS]

A model learns from 100 random pairs. `wardround.grade` then offers 200 more, at random or by that
model, and a new model learns from all 300.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import ttest_rel

import wardround
from wardround.study.label_keys import Graders
from wardround_scenarios.graders.simulated import Panel


def trial(data, grades, seed, folder):
    panel = Panel(Graders(count=1), seed, "site", grades, grades.max())
    keys = {"seed": seed, "labels": {"alpha": 0}, "training": {"rounds": 1, "local_steps": 100}}

    def study(comparisons):
        return wardround.Study(data=data | {"comparisons": comparisons}, **keys)

    def graded(name, known, **options):
        pairs = wardround.grade(study(known), folder / f"{name}.html", **options).tasks
        labels = panel.compare(pairs.to_numpy(int))
        winner = labels["first"].where(labels["win"] == 1, labels["second"])
        return pd.concat([known, labels.assign(winner=winner)[list(known)]])

    def auc(name, comparisons):
        summary = wardround.run(study(comparisons), folder / name).summary
        return summary.set_index("metric").loc["auc", "model"]

    first = graded("first", pd.DataFrame(columns=["first", "second", "winner"]), count=100)
    found = {"first": auc("first", first)}
    for name, run in ("random", None), ("informative", folder / "first"):
        found[name] = auc(name, graded(name, first, count=200, run=run))
    return found


def main():
    data = {"source": {"name": "medmnist", "path": sys.argv[1]}, "item": "item", "images": "image"}
    data |= {"targets": ["label"], "kind": "grade", "split": "split"}
    grades = wardround.Study(data=data).data.provider().table()["label"].to_numpy(np.float64)
    with tempfile.TemporaryDirectory() as out:
        seeds = range(int(sys.argv[2]) if sys.argv[2:] else 20)
        found = pd.DataFrame(trial(data, grades, s, Path(tempfile.mkdtemp(dir=out))) for s in seeds)
    print(found.agg(["mean", "sem"]).round(3))
    print(f"paired t-test: p = {ttest_rel(found['informative'], found['random']).pvalue:.3f}")


if __name__ == "__main__":
    main()
