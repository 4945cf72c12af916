"""What is built from the checkout works outside it."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from helpers import ROOT, cli, visits, write_study


def test_a_built_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    subprocess.run([*pip, "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    done = cli("run", "pbc", cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert done.returncode == 0
    assert (
        str(tmp_path / "site/wardround_scenarios") in (tmp_path / "runs/pbc/study.toml").read_text()
    )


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
    study = write_study(tmp_path, visits(), training={"rounds": 2}, engine={"workers": 1})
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
        assert cli("compare", study, *arguments, **options).returncode == 0
    local, ray = (pd.read_csv(tmp_path / x / "summary.csv") for x in ("local", "ray"))
    assert ray["mean"].tolist() == pytest.approx(local["mean"].tolist(), abs=1e-4)
    assert local.query("metric == 'rmse'")["mean"].nunique() == 2
