"""Synthetic tables, and ways to look inside a run."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
import torch
from safetensors.numpy import load_file

import wardround
from wardround.learning.network import Network
from wardround.models import Shape

pytest.register_assert_rewrite("helpers.comparisons", "helpers.exports", "helpers.records")

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the shared data is absent")
COLUMNS = {
    "patient": "id",
    "site": "clinic",
    "time": "week",
    "targets": ["score"],
    "features": ["age", "lab", "arm"],
}
FLAT = {"time": None, "features": ["x*"], "targets": ["y"], "split": "split"}
OUTPUTS = ("model.safetensors", "metrics.csv", "predictions.csv", "report.html")


def visits(patients=90, seed=0):
    """Patients at three clinics whose score falls at a rate that depends on age and arm."""
    random, rows = np.random.default_rng(seed), []
    for patient in range(patients):
        age, arm = int(random.integers(50, 90)), random.choice(["drug", "placebo"])
        level, week = random.normal(25, 4), 0
        for _ in range(random.integers(2, 6)):
            score = round(level + random.normal(), 2)
            rows.append(
                {
                    "id": f"p{patient:03}",
                    "clinic": ["Åbo", "Bern", "Cork"][patient % 3],
                    "week": week,
                    "age": age,
                    "arm": arm,
                    "lab": round(random.normal(4, 1), 2) if random.random() > 0.15 else np.nan,
                    "score": score,
                    "grade": int(np.digitize(score, [16, 21, 26])),
                    "state": "well" if score > 22 else "ill",
                }
            )
            gap = int(random.integers(2, 7))
            week, level = week + gap, level - gap * ((age - 45) / 80 + 0.3 * (arm == "placebo"))
    return pd.DataFrame(rows)


def flat(sizes=(30, 60, 150), inputs=8, targets=1, seed=0):
    """One row per patient, with a sparse linear truth, at sites that differ in size and inputs."""
    random, parts = np.random.default_rng(seed), []
    truth = np.zeros((inputs, targets))
    truth[:3] = random.uniform(0.5, 1.5, (3, targets))
    for site, size in enumerate(sizes):
        x = random.normal(0.4 * site, 1, (size + 10, inputs))
        y = x @ truth + random.normal(size=(len(x), targets))
        part = pd.DataFrame(x).add_prefix("x").join(pd.DataFrame(y, columns=["y", "z"][:targets]))
        split = ["train"] * size + ["validation"] * 4 + ["test"] * 6
        parts.append(part.assign(clinic=f"c{site}", id=range(len(x)), split=split))
    return pd.concat(parts, ignore_index=True)


def standardised(table, columns):
    """The training rows, scaled as the platform documents."""
    rows = table.loc[table["split"] == "train", columns]
    return ((rows - rows.mean()) / rows.std(ddof=0)).to_numpy()


def network(model, inputs, objective):
    shape = Shape(("number",) * inputs, tuple(range(objective.outputs)))
    return Network(model, shape, objective, 0, torch.device("cpu"))


def weights(result):
    return load_file(result.folder / "model.safetensors")


def contents(folder, names=OUTPUTS):
    return {name: (Path(folder) / name).read_bytes() for name in names}


def final(result, metric, site="all", split="test"):
    rows = result.metrics
    rows = rows[(rows["stage"] == rows["stage"].max()) & (rows["eval_stage"] == "all")]
    return rows.query("site == @site and split == @split and metric == @metric")["value"].item()


def write_study(folder, table, data=None, **sections):
    table.to_csv(folder / "visits.csv", index=False)
    columns = {k: v for k, v in (COLUMNS | (data or {})).items() if v is not None}
    path = folder / "study.toml"
    path.write_text(tomli_w.dumps({"data": {"table": "visits.csv"} | columns} | sections))
    return path


def command(*arguments):
    return [sys.executable, "-m", "wardround", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


SEEN = {"sites": [], "servers": []}


@dataclass(frozen=True)
class Spy(wardround.Strategy):
    """Keeps what the hooks see at the end of each stage."""

    def summarise(self, site):
        SEEN["sites"].append(site)
        return {}

    def consolidate(self, server, summaries):
        SEEN["servers"].append(server)


def spy():
    for seen in SEEN.values():
        seen.clear()
    return "helpers:Spy"


def graded_items(count=400):
    """Items at two clinics, whose grade is a `truth` that their columns show."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(count, 4))).add_prefix("x")
    truth = table["x0"] - 0.7 * table["x1"] + 0.2 * random.normal(size=count)
    return table.assign(
        item=[f"{number:03}" for number in range(count)],
        clinic=["a", "b"] * (count // 2),
        split=random.choice(["train", "validation", "test"], count, p=[0.55, 0.2, 0.25]),
        truth=truth,
        grade=np.digitize(truth, [-0.3, 1]),
    )


def judgments(items):
    """Two graders' comparisons within each clinic and split, with ties and disagreement."""
    random, rows = np.random.default_rng(1), []
    for _, own in items.groupby(["clinic", "split"]):
        names, truth = own["item"].to_numpy(), own["truth"].to_numpy()
        for a in np.arange(len(own)).repeat(3):
            b = (a + random.integers(1, len(own))) % len(own)
            for grader in "g1", "g2":
                seen = truth[a] - truth[b] + 0.4 * random.normal()
                winner = None if abs(seen) < 0.1 else names[a if seen > 0 else b]
                rows.append((names[a], names[b], grader, winner))
    return pd.DataFrame(rows, columns=["first", "second", "grader", "winner"])


def assert_agree(ours, theirs, tolerance=1e-4):
    assert ours.metrics.drop(columns="value").equals(theirs.metrics.drop(columns="value"))
    for name, value in weights(theirs).items():
        assert weights(ours)[name] == pytest.approx(value, abs=tolerance)
    assert ours.summary["model"].to_numpy() == pytest.approx(theirs.summary["model"], rel=tolerance)
