"""The manual's commands, run as they are written but for fewer rounds, splits and rows."""

import re
import shlex
import shutil
import sys
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import wardround
from helpers import ROOT, SHARED, graded_items, judgments, visits, write_study
from wardround.cli import main

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
ELSEWHERE = {
    "make ": "the Makefile's own targets",
    "wardround check-gpu": "test_gpu",
    "pip ": "test_installs",
    "python benchmarks/": "a benchmark",
    "./flower.sh ": "test_superlink",
    "app/flower.sh ": "test_superlink",
}
PRETRAINED = [
    f"arms.{arm}.pretraining.rounds=1"
    for arm in ("simclr", "fixed", "unaligned", "byol", "forward-only")
]
NARROW = ["model.channels=[4, 4, 4, 4]", "model.flat=16", "arms.pruned.strategies.prune.steps=1"]
FEW_ATOMS = 'arms.dictionary.strategies=[{name="dictionary", atoms=4, sparsity=0.1}]'
SMALLER = {
    "synthetic-adni-small": [FEW_ATOMS, "data.synthetic.features=100"],
    "examples/paquid.toml": [FEW_ATOMS],
    "synthetic-fundus": [*PRETRAINED, "data.synthetic.patients=40", "data.synthetic.size=16"],
    "pbc-stage": PRETRAINED,
    "cifar10-small": [
        *NARROW,
        *(f"data.source.{x}" for x in ("batches=2", "train=64", "test=20", "validation=40")),
    ],
    "examples/retinamnist.toml": [*NARROW, "stream.stages=2"],
    "examples/unlike-sites.toml": ["data.source.share=0.005"],
}
FEW_METHODS = {
    "synthetic-adni-small": "dmopwc,ewc,batch,cfsgl,dictionary",
    "examples/paquid.toml": "no-time-order,ewc,batch,single-lasso",
    "synthetic-fundus": "node+byol,gru+simclr",
    "pbc-stage": "lstm+byol,rnn+simclr",
    "cifar10-small": "paper+pruned",
    "examples/retinamnist.toml": "default",
    "examples/comparisons.toml": "both",
    "examples/unlike-sites.toml": "fedavg,top-k",
}
"""These are run. test_comparison_plan checks the settings of the others."""
PUBLIC = {
    "data.source.path=mnist": "mnist",
    "data.table=paquid.csv": "paquid/paquid.csv",
    "data.source.path=retinamnist.npz": "retinamnist/retinamnist.npz",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(x, comments=True) for x in lines if not x.startswith(tuple(ELSEWHERE))]


def shorter(step, study):
    """The options that make a command quick."""
    options, keys = [], ["training.rounds=1", "engine.workers=1"] * (step in ("run", "compare"))
    if step == "compare":
        options = ["--seeds", "1"]
    if step == "compare" and study in FEW_METHODS:  # Their full size is what the page reports.
        options += ["--methods", FEW_METHODS[study]]
        keys += ["training.local_steps=1", "compare.budget=1", *SMALLER.get(study, ())]
    return [*options, *(word for key in keys for word in ("--set", key))]


def write_images(folder):
    """Stands in for CIFAR-10, of which each run would list all 60,000. test_cifar reads those."""
    pixels = np.random.default_rng(0).integers(256, size=(250, 32, 32, 3), dtype=np.uint8)
    for number, own in enumerate(pixels):
        path = folder / ("train" if number < 200 else "test") / f"{number % 10}/{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(own).save(path)


def prepare(page, folder):
    """The files that the page takes for granted."""
    table = visits().replace({"id": {"p001": "P0042"}})
    table.to_csv("patients.csv", index=False)
    visits(30, 1).assign(id=lambda rows: "new" + rows["id"]).to_csv("march.csv", index=False)
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "mine.py").write_text(blocks("plugins.md", "python")[0])
    data, sections = {}, {"training": {"rounds": 1}}
    if page == "graders.md":
        table = graded_items().replace({"clinic": {"a": "Bern"}})
        judgments(table).to_csv("pairs.csv", index=False)
        data = {"patient": None, "time": None, "item": "item", "features": ["x*"], "split": "split"}
        data |= {"targets": ["grade"], "kind": "grade", "comparisons": "pairs.csv"}
    if page in ("claims.md", "progressive.md"):
        write_images(folder / "data")
    if page == "questions.md":
        (folder / "first.csv").write_text(blocks(page, "csv")[0])
        shutil.copy(wardround.load_study("pbc-survival").data.table, "elsewhere.csv")
    if page == "records.md":
        (folder / "clinic").mkdir()
        table.to_csv("clinic/exam.csv", index=False)
        shutil.copy("march.csv", "new-exams.csv")
        data, sections["forms"] = {"store": "clinic", "table": None}, {"exam": {"columns": ["age"]}}
    shutil.copy(write_study(folder, table, data, **sections), "my-study.toml")
    runs = dict.fromkeys(["records.md", "lifecycle.md", "evaluating.md"], "mine")
    if run := (runs | {"graders.md": "first"}).get(page):
        wardround.run("study.toml", f"runs/{run}")


def public(word):
    if word not in PUBLIC:
        return word
    if not SHARED.exists():
        pytest.skip("the shared data is absent")
    return f"{word.partition('=')[0]}={SHARED / 'data' / PUBLIC[word]}"


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if commands(page)])
def test_a_pages_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "mine", None)
    del sys.modules["mine"]
    prepare(page, tmp_path)
    for program, step, *words in commands(page):
        assert program == "wardround"
        words = [*map(public, words), *shorter(step, words[0] if words else "")]
        with (
            mock.patch.object(sys, "argv", [program, step, *words]),
            pytest.raises(SystemExit) as end,
        ):
            main()
        assert not end.value.code, words
        if step == "init":
            (tmp_path / "visits.toml").write_text(blocks(page, "toml")[0])
    if page == "plugins.md":
        exec(blocks(page, "python")[1], {})  # The guide's strategy checks itself.
    if page in ("tutorial.md", "README.md"):
        exec(blocks(page, "python")[0], names := {})
        assert isinstance(names["result"].summary, pd.DataFrame)
