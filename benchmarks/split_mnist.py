"""Split MNIST as Markdown: Hsu et al.'s table at one site, or the methods over ten sites.

    python benchmarks/split_mnist.py MNIST published|causes|sites [--seeds N] [--out FILE]

MNIST is torchvision's root folder. With the same `--out`, finished runs are kept. Each cell is the
built-in study `split-mnist` with the keys below, less its report. Nothing is tuned here.
"""

import argparse
import json
import multiprocessing
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

import wardround
from wardround.data.source import build_scenario
from wardround.runs.folder import RunFolder
from wardround.runs.simulation import trained
from wardround.scoring.continual import continual

SETTINGS = ("task", "domain", "class")
FISHER = {"fisher_examples": 2000}


def by_setting(name, strengths, **options):
    return [[{"name": name, "strength": x} | options] for x in strengths]


def replay(memory):
    return [[{"name": "replay", "memory": memory, "batch_size": 128}]] * 3


HSU = {
    "fine-tuning": ((93.46, 55.16, 19.71), [[]] * 3),
    "EWC": ((97.70, 58.85, 19.80), by_setting("ewc", (200, 200, 1200), **FISHER)),
    "online EWC": (
        (98.04, 57.33, 19.77),
        by_setting("online-ewc", (800, 1400, 200), decay=1, **FISHER),
    ),
    "SI": ((98.56, 64.76, 19.67), by_setting("si", (300, 3000, 600))),
    "MAS": ((99.22, 68.57, 19.52), by_setting("mas", (0.25, 2500, 0.25))),
    "LwF": (
        (99.60, 71.02, 24.17),
        [*by_setting("lwf", [2.5] * 2), *by_setting("lwf", [2.5], joint=True)],
    ),
    "replay of 1,100": ((99.40, 95.16, 90.78), replay(1100)),
    "replay of 4,400": ((99.57, 97.11, 95.59), replay(4400)),
    "all data at once": ((99.52, 98.59, 97.53), [["pooled"]] * 3),
}
"""Table 2 of "Re-evaluating Continual Learning Scenarios" (2018), and our strategies for it.

The strengths are those of the authors' scripts. Our EWC has a half in its penalty, so it gets twice
theirs. Our MAS squares one logit for two labels where they average two, so it gets a quarter. LwF's
weight there rises from 1 to 4 over the tasks.
"""
RISING = {"strategies": [{"name": "as_published:RisingLwF", "joint": True}], "training.rounds": 21}
CAUSES = {
    "task": {"EWC": {"strategies": [{"name": "ewc", "strength": 200}]}},
    "domain": {"MAS": {"strategies": [{"name": "as_published:GradientMAS", "strength": 2500}]}},
    "class": {"LwF": RISING},
}
"""The cells that miss, each with one convention of the published runs in place of ours."""
ALPHAS = (0.1, 1.0)
METHODS = {
    "fine-tune": [],
    "ewc": [{"name": "ewc"} | FISHER],
    "online-ewc": [{"name": "online-ewc"} | FISHER],
    "dmopwc": [{"name": "dmopwc"} | FISHER],
    **{x: [x] for x in ("curvature", "time-order", "si", "mas", "lwf", "target")},
    **{x: [x] for x in ("replay", "der", "agem", "er-ace", "icarl")},
    **{x: [x] for x in ("fedproto", "ridge-head", "ranpac")},
    "default, on this mlp": ["default"],
    "default": None,
}
"""Each at its default options. `default` alone also has the default model, and no rounds."""
SCENARIO = []


def cells(table):
    """Each column's keys, and each of its rows' further ones."""
    for place, setting in enumerate(SETTINGS if table == "published" else ()):
        rows = {name: {"strategies": own[place]} for name, (_, own) in HSU.items()}
        yield setting, {"stream.incremental": setting}, rows
    for setting, rows in CAUSES.items() if table == "causes" else ():
        yield setting, {"stream.incremental": setting}, rows
    for alpha in ALPHAS if table == "sites" else ():
        default = {"strategies": ["default"], "model": {"name": "basis"}}
        rows = {name: default if x is None else {"strategies": x} for name, x in METHODS.items()}
        yield f"alpha {alpha:g}", {"sites.count": 10, "sites.alpha": alpha}, rows


def measure(cell):
    (first,), began = SCENARIO, time.perf_counter()
    scenario = replace(first, study=wardround.load_study(first.study, cell["keys"]))
    vars(scenario)["sites"] = first.sites
    with tempfile.TemporaryDirectory() as folder:
        state = trained(scenario, RunFolder(Path(folder)), lambda *_: None).state
    lost = continual(state.scores, first.stages, first.study.reference, {"accuracy": 1})
    return cell | {
        "accuracy": 100 * state.scores[first.stages]["accuracy"][-1, -1, -1, 0],
        "forgetting": 100 * lost["forgetting_accuracy"]["value"][-1, -1, 0] if lost else None,
        "megabytes": (state.sent + state.received) / 1e6,
        "seconds": time.perf_counter() - began,
    }


def results(given, out):
    """Yields each cell's result, from `out` if it is there. Runs of one split share its table."""
    done = [*map(json.loads, out.read_text().splitlines())] if out.exists() else []
    for seed in range(given.seeds):
        for column, keys, rows in cells(given.table):
            own = [{"row": x, "column": column, "seed": seed, "keys": rows[x]} for x in rows]
            own = [x for x in own if given.only in f"{x['row']} {column}"]
            yield from (old for old in done if any(x.items() <= old.items() for x in own))
            if not (own := [x for x in own if not any(x.items() <= old.items() for old in done)]):
                continue
            keys |= {"seed": seed, "data.source.path": str(given.data)}
            SCENARIO[:] = [build_scenario(wardround.load_study("split-mnist", keys))]
            assert SCENARIO[0].sites
            with multiprocessing.get_context("fork").Pool(given.workers) as pool:
                for found in pool.imap_unordered(measure, own[::-1]):
                    with out.open("a") as file:
                        print(json.dumps(found), file=file)
                    yield found


def markdown(rows):
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def published(found):
    accuracy, rows = found.groupby(["row", "column"])["accuracy"], [["method"]]
    rows[0] += [x for setting in SETTINGS for x in (f"{setting}-incremental", "published")]
    means, spreads = accuracy.mean(), accuracy.std()
    for name, (theirs, _) in HSU.items():
        rows.append([name])
        for setting, figure in zip(SETTINGS, theirs, strict=True):
            ours, spread = (x.get((name, setting), float("nan")) for x in (means, spreads))
            far = bool(abs(ours - figure) > (4 if setting == "domain" else 2))
            rows[-1] += [f"{'**' * far}{ours:.1f}{'**' * far} ± {spread:.1f}", f"{figure:.1f}"]
    return markdown(rows)


def causes(found):
    rows = [["method", "setting", "accuracy", "published"]]
    for (name, setting), own in found.groupby(["row", "column"])["accuracy"]:
        theirs = HSU[name][0][SETTINGS.index(setting)]
        rows.append([name, setting, f"{own.mean():.1f} ± {own.std():.1f}", f"{theirs:.1f}"])
    return markdown(rows)


def sites(found):
    means = found.groupby(["row", "column"])[["accuracy", "forgetting"]].mean()
    costs = found.groupby("row")[["megabytes", "seconds"]].mean()
    figures = [(x, f"alpha {alpha:g}") for alpha in ALPHAS for x in means]
    rows = [["method", *map(", ".join, figures), *costs]]
    for name in (name for name in METHODS if name in costs.index):
        own = [f"{means[x].get((name, column), float('nan')):.1f}" for x, column in figures]
        method, comma, rest = name.partition(",")
        rows.append([f"`{method}`{comma}{rest}", *own, *(f"{x:,.0f}" for x in costs.loc[name])])
    return markdown(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("table", choices=["published", "causes", "sites"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--only", default="", help="Only cells whose row and column have this.")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    given = parser.parse_args()
    torch.set_num_threads(1)  # Before the fork, which OpenMP's threads would not survive.
    with tempfile.TemporaryDirectory() as scratch:
        found = pd.DataFrame(results(given, given.out or Path(scratch, "cells.jsonl")))
    print({"published": published, "causes": causes, "sites": sites}[given.table](found))


if __name__ == "__main__":
    main()
