"""Whole commands: starting, `predict`, `compare`, and a run's time outside training."""

import contextlib
import itertools
import pkgutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import pandas as pd

import clock
import wardround
from reading import DATA, write_visits

METHODS, SEEDS = ["default", "dmopwc", "ewc", "fine-tune", "pooled"], 10
FLOOR = """
import sys, pandas, torch
rows = pandas.read_csv(sys.argv[1]).drop_duplicates("id", keep="last").filter(regex="^x")
torch.nn.Linear(rows.shape[1], 1)(torch.tensor(rows.to_numpy()).float())
"""
OUTSIDE = {
    "evaluation": [
        "federation.server.evaluation.score_stage",
        "federation.server.evaluation.error_sums",
        "federation.server.evaluation.validate",
        "federation.site.handlers.training.validation_sums",
        "runs.simulation.run.Run.score_exactly",
    ],
    "checkpoints": ["runs.simulation.run.Run.save"],
    "tables and report": [
        "runs.results.writing.Results.simulated",
        "runs.results.writing.Results.write",
    ],
}


def start(repeats):
    helped, mistyped = clock.in_turn(
        repeats,
        lambda: clock.wardround("--help"),
        lambda: clock.wardround("run", "pbc", "--set", "training.round=3", status=2),
    )
    yield f"--help {helped:.2f} s, a mistyped key {mistyped:.2f} s"


def predict(repeats):
    """For 100,000 patients of five visits. The floor imports torch, reads them and runs a layer."""
    with tempfile.TemporaryDirectory() as folder:
        write_visits(file := Path(folder, "visits.csv"), 1000)
        run = wardround.run(wardround.Study(data=DATA | {"table": file}), f"{folder}/run").folder
        write_visits(file, 100_000)
        ours, floor = clock.in_turn(
            repeats,
            lambda: clock.wardround("predict", run, file, "--out", f"{folder}/out.csv"),
            lambda: clock.python("-c", FLOOR, file)[0],
        )
    yield f"{ours:.2f} s, the floor {floor:.2f} s: {ours / floor:.2f} x"


def overhead(_):
    """Runs of about a minute: a large table, and images."""
    with tempfile.TemporaryDirectory() as folder:
        write_visits(file := Path(folder, "visits.csv"), 100_000)
        table = wardround.Study(data=DATA | {"table": file}, training={"rounds": 50})
        for name, study, keys in (
            ("500,000 visits", table, {}),
            ("synthetic-fundus", "synthetic-fundus", {"training.rounds": 300}),
        ):
            spent = Counter()
            with contextlib.ExitStack() as stack:
                for part, targets in OUTSIDE.items():
                    for target in targets:
                        stack.enter_context(_timed(f"wardround.{target}", spent, part))
                whole = clock.seconds(
                    lambda s=study, k=keys, n=name: wardround.run(s, Path(folder, n), set=k)
                )
            shares = ", ".join(f"{part} {spent[part] / whole:.1%}" for part in OUTSIDE)
            yield f"{name}, {whole:.0f} s: {shares}; together {spent.total() / whole:.1%}"


def _timed(target, spent, part):
    real = pkgutil.resolve_name(target)

    def timed(*arguments):
        began = time.perf_counter()
        found = real(*arguments)
        spent[part] += time.perf_counter() - began
        return found

    return mock.patch(target, timed)


def compare(_):
    """Five methods on ten splits of pbc, beside fifty commands."""
    with tempfile.TemporaryDirectory() as folder:
        methods, apart = ",".join(METHODS), 0.0
        together = clock.wardround(
            "compare", "pbc", "--methods", methods, "--seeds", SEEDS, "--out", f"{folder}/all"
        )
        for method, seed in itertools.product(METHODS, range(SEEDS)):
            runs = f"{folder}/{method}-{seed}", f"{folder}/all/{method}/seed-{seed}"
            apart += clock.wardround(
                "run", "pbc", "--seed", seed, "--set", f"strategies=['{method}']", "--out", runs[0]
            )
            clock.require_same(
                *(pd.read_csv(f"{x}/predictions.csv")["predicted"] for x in runs), 1e-4
            )
    yield f"{together:.1f} s, separate commands {apart:.1f} s: {apart / together:.1f} x"
