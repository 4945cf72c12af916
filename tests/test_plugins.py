"""Plug-ins as a researcher writes them, and the contract that the built-in ones keep."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch

import wardround
from helpers import ROOT, cli, final, visits, write_study
from wardround import plugins
from wardround.references import Baseline
from wardround.testing import StrategyError, check_strategy

GUIDE = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
REFUSES = {"evidence": 2, "fedbn": 3, "cfsgl": 1, "l21": 1, "mixed-effects": 1}
METHODS = [
    x
    for x in plugins.installed("strategies")
    if not issubclass(plugins.find("strategies", x), Baseline)
]


@pytest.mark.parametrize("name", plugins.installed("strategies"))
def test_every_built_in_keeps_the_contract(name):
    assert sum(outcome != "ok" for outcome in check_strategy(name).values()) == REFUSES.get(name, 0)


@pytest.mark.parametrize("model", ["basis", "mlp", "node", "progressive", "siamese"])
def test_every_method_runs_with_every_model_family_or_says_why_not(run, tmp_path, model):
    table, refused = visits(45), set()
    np.save(tmp_path / "images.npy", np.random.default_rng(0).random((len(table), 8, 8)))
    data = {"targets": ["grade"], "kind": "grade"}
    data |= {} if model in ("basis", "mlp") else {"image_file": tmp_path / "images.npy"}
    options = {"channels": [2, 2], "flat": 4} if model == "progressive" else {}
    keys = {"training": {"rounds": 1, "local_steps": 2}, "stream": {"stages": 2}}
    for name in METHODS:
        try:
            result = run(table, data, model={"name": model} | options, strategies=[name], **keys)
            assert result.predictions.filter(like="p_").notna().all(axis=None), name
        except wardround.InputError as error:
            assert name in str(error)
            refused.add(name)
    assert refused == {"evidence", "fedbn"} - {
        {"basis": "evidence", "progressive": "fedbn"}.get(model)
    }


CALLS = []


@dataclass(frozen=True)
class Faulty(wardround.Strategy):
    fault: str = ""

    def update(self, server, merged, reports):
        if self.fault == "random":
            return merged + 1e-3 * torch.rand_like(merged)
        if self.fault == "in place":
            server.weights.add_(0.1)
        if self.fault == "hidden state":
            CALLS[:] = [] if (server.stage, server.round) == (1, 1) else [*CALLS, 1]
            return merged + 1e-3 * len(CALLS)
        if self.fault == "fixed shape":
            return merged + server.private.setdefault("_zeros", 0 * merged)
        return None if self.fault == "no result" else merged

    def report(self, site, weights):
        return (
            {"x": 1 / 0}
            if (self.fault, site.name, site.stage, site.round) == ("raises", "Bern", 2, 3)
            else {}
        )


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("random", "repeatability: two equal runs differ"),
        ("hidden state", "resume: a resumed run differs"),
        ("in place", "changed the shared weights in place"),
        ("fixed shape", "growth: it raised"),
        ("no result", "should return a tensor"),
    ],
)
def test_the_check_says_what_is_wrong(fault, words):
    with pytest.raises(StrategyError, match=words):
        check_strategy(Faulty(fault))


@pytest.mark.parametrize("engine", ["local", "ray"])
def test_an_exception_shows_its_own_line_with_the_site_stage_and_round(run, engine):
    with pytest.raises(ZeroDivisionError) as caught:
        run(visits(), strategies=[Faulty("raises")], engine={"name": engine})
    shown = str(caught.getrepr(style="native"))
    assert "1 / 0" in shown and "In Faulty.report at site 'Bern', stage 2, round 3." in shown


def test_the_guides_strategy_works_from_a_file_beside_the_study(tmp_path):
    (tmp_path / "mine.py").write_text(GUIDE[0][1])
    study = write_study(tmp_path, visits())
    subprocess.run([sys.executable, "-c", GUIDE[2][1]], cwd=tmp_path, check=True)
    done = cli(*GUIDE[1][1].split()[1:], "--seeds", 1, "--out", "compared", cwd=tmp_path)
    assert done.returncode == 0 and "mine:Anchor" in done.stdout, done.stderr

    result = wardround.run(
        study, tmp_path / "ray", engine="ray", set={"strategies": ["mine.py:Anchor"]}
    )
    logged = pd.read_csv(result.folder / "logged.csv")
    assert logged["value"].tolist() == result.cycles["rounds"].tolist() != [10] * 4
    assert "rounds used" in result.report.read_text()
    assert cli("resume", result.folder).returncode == 0


def test_two_files_of_one_name_are_not_mixed_up(tmp_path):
    for number in 1, 2:
        (folder := tmp_path / str(number)).mkdir()
        (folder / "ours.py").write_text(GUIDE[0][1].replace("0.5", str(number)))
        study = wardround.load_study(write_study(folder, visits(), strategies=["ours:Anchor"]))
        assert study.method()[0].strength == number


def test_the_guides_flower_strategy_resumes_and_grows():
    import tomllib

    from wardround_strategies.federated.flower import Flower

    (keys,) = tomllib.loads(GUIDE[3][1])["strategies"]
    for strategy in Flower(keys["strategy"], keys["options"]), Flower("FedAdam", {"eta": 0.01}):
        assert set(check_strategy(strategy).values()) == {"ok"}


@pytest.mark.slow
def test_a_package_made_by_new_installs_and_is_compared_on_both_engines(tmp_path):
    assert cli("new", "strategy", "big-anchor", cwd=tmp_path).returncode == 0
    source = tmp_path / "big-anchor/wardround_big_anchor_strategy.py"
    assert len(source.read_text().splitlines()) <= 20
    pip = (
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
        "site",
        "./big-anchor",
    )
    subprocess.run([sys.executable, "-m", "pip", *pip], cwd=tmp_path, check=True)
    source.unlink()
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    subprocess.run([sys.executable, "-m", "pytest", "big-anchor"], check=True, **options)
    assert "big-anchor" in cli("list", **options).stdout
    for engine in "local", "ray":
        arguments = (
            "--methods",
            "big-anchor,fine-tune",
            "--seeds",
            1,
            "--engine",
            engine,
            "--out",
            engine,
        )
        assert cli("compare", "opt", *arguments, **options).returncode == 0
    local, ray = (pd.read_csv(tmp_path / x / "summary.csv") for x in ("local", "ray"))
    assert ray["mean"].tolist() == pytest.approx(local["mean"].tolist(), abs=1e-4)
    assert local.query("metric == 'rmse'")["mean"].nunique() == 2


def test_a_scenario_is_a_class_with_a_table(tmp_path):
    (tmp_path / "cohorts.py").write_text(
        "from dataclasses import dataclass\nfrom helpers import COLUMNS, visits\n"
        "@dataclass\nclass Mine:\n    patients: int\n"
        "    def table(self): return visits(self.patients)\n"
        "    def defaults(self): return {'data': COLUMNS}\n"
    )
    (tmp_path / "study.toml").write_text('data.source = { name = "cohorts:Mine", patients = 60 }')
    assert final(wardround.run(tmp_path / "study.toml", tmp_path / "run"), "rmse") < 3
    with pytest.raises(wardround.InputError, match="option 'patients'"):
        wardround.check(tmp_path / "study.toml", set={"data.source.patients": "many"})
