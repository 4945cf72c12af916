"""A federated round, on our engines and in the peers.

Ours is the difference between two whole commands with fewer and more rounds, so it includes each
round's validation, the checkpoints and the longer report. The peers evaluate and save nothing.
"""

import os
import tempfile
from pathlib import Path

import pandas as pd
import tomli_w

import clock
from workload import WORKLOADS

HERE = Path(__file__).parent
RATIOS = [("local", "pfl"), ("local", "flower"), ("ray", "flower")]


def ours(work, engine, scores):
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder, "study.toml")
        study.write_text(tomli_w.dumps(work.keys()))
        short, long = (
            clock.wardround(
                "run",
                study,
                "--engine",
                engine,
                "--out",
                f"{folder}/{n}",
                "--set",
                f"training.rounds={n}",
            )
            for n in (work.rounds, work.rounds + work.more)
        )
        rows = pd.read_csv(f"{folder}/{work.rounds}/metrics.csv", dtype={"site": str})
    rows = rows.query("site == 'all' and split == 'test' and metric in ['rmse', 'accuracy']")
    scores[engine] = rows["value"].iloc[-1]
    return (long - short) / work.more


def peer(workload, name, scores):
    printed = clock.python(HERE / "peers.py", name, workload)[1]
    seconds, scores[name] = map(float, printed.splitlines()[-1].split())
    return seconds


def report(workload, repeats):
    os.environ["PYTHONPATH"] = os.pathsep.join([str(HERE), os.environ.get("PYTHONPATH", "")])
    work, scores = WORKLOADS[workload], {}
    timings = {
        "local": lambda: ours(work, "local", scores),
        "pfl": lambda: peer(workload, "pfl", scores),
    }
    if "flower" in work.peers:
        timings["ray"] = lambda: ours(work, "ray", scores)
        timings["flower"] = lambda: peer(workload, "flower", scores)
    found = dict(zip(timings, clock.in_turn(repeats, *timings.values()), strict=True))
    yield ", ".join(
        f"{name} {1000 * x:.1f} ms (score {scores[name]:.3f})" for name, x in found.items()
    )
    clock.require_same(list(scores.values()), scores["local"], 0.03)
    yield ", ".join(f"{a} is {found[b] / found[a]:.2f} x {b}" for a, b in RATIOS if b in found)
