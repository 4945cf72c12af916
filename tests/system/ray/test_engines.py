"""Ray gives the local engine's results, stays on loopback and leaves nothing behind."""

import os
import re
import shutil
import subprocess
import sys
import time

import psutil
import pytest

import wardround
from helpers import (
    SHARED,
    assert_agree,
    command,
    contents,
    needs_shared,
    visits,
    write_study,
)
from helpers.comparisons import assert_runs_inside_equal_runs_alone
from wardround.federation.engines.ray_runtime import ray_runtime
from wardround.runs.folder import File, storage

ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')
ONE_WORKER = {"engine.workers": 1}
"""Each one imports torch anew, so only a few tests have two."""


@needs_shared
def test_the_shared_studies_agree_on_both_engines(tmp_path):
    with ray_runtime():
        for study in sorted((SHARED / "studies").glob("*.toml")):
            assert_agree(
                *(
                    wardround.run(study, tmp_path / study.stem / e, engine=e, set=ONE_WORKER)
                    for e in ("ray", "local")
                )
            )


def test_node_with_dmopwc_agrees_on_both_engines(tmp_path):
    keys = {"strategies": ["dmopwc"], "model.cell": "gru", "training": {"rounds": 2}}
    keys |= {"pretraining": {"rounds": 1}, "stream": {"stages": 2}}
    keys |= {"data.synthetic.patients": 30, "data.synthetic.size": 16}
    runs = (
        wardround.run("synthetic-fundus", tmp_path / e, engine=e, set=keys)
        for e in ("ray", "local")
    )
    assert_agree(*runs, 1e-3)


def test_ray_resumes_with_its_sites_stores_and_leaves_no_child(tmp_path, monkeypatch):
    method = {"strategies": ["dmopwc", "helpers.plug_ins:Counter"], "model": "mlp"}
    method |= {"training": {"rounds": 3}, "engine": {"workers": 1}}
    study, save = write_study(tmp_path, visits(), **method), storage.save_checkpoint
    children, environment = set(psutil.Process().children(recursive=True)), dict(os.environ)
    whole = wardround.run(study, tmp_path / "whole", engine="ray")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "save_checkpoint", lambda *arguments: save(*arguments) or 1 / 0)
        wardround.run(study, tmp_path / "broken", engine="ray")
    assert contents(wardround.resume(tmp_path / "broken").folder) == contents(whole.folder)
    assert set(psutil.Process().children(recursive=True)) <= children
    assert {
        k: v for k, v in os.environ.items() if environment.get(k) != v and re.match("RAY|HOME", k)
    } == {}
    assert_agree(whole, wardround.run(study, tmp_path / "local"))


def test_nothing_of_ray_outlives_a_kill_9(tmp_path):
    study, out = (
        write_study(tmp_path, visits(), strategies=["curvature"], training={"rounds": 150}),
        tmp_path / "out",
    )
    with subprocess.Popen(command("run", study, "--engine", "ray", "--out", out)) as process:
        while process.poll() is None and not (out / File.CHECKPOINT).exists():
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(family) > 4
    alive = psutil.wait_procs(family, timeout=10)[1]
    assert [p for p in alive if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("engine", ["local", "ray", "ray, imported earlier"])
def test_a_run_uses_loopback_only_and_leaves_nothing_behind(tmp_path, engine):
    study, home = write_study(tmp_path, visits(), engine={"workers": 1}), tmp_path / "home"
    home.mkdir()
    arguments = command("run", study, "--engine", engine)
    if "imported" in engine:
        arguments = [
            sys.executable,
            "-c",
            "import ray, wardround; wardround.run('study.toml', engine='ray')",
        ]
    # strace waits for every descendant, so one left behind would run into the timeout.
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "trace",
        "-e",
        "trace=connect,bind,sendto,sendmmsg",
    ]
    subprocess.run(
        [*trace, *arguments],
        cwd=tmp_path,
        env=os.environ | {"HOME": str(home)},
        check=True,
        timeout=240,
    )
    addresses = {a or b for a, b in ADDRESS.findall((tmp_path / "trace").read_text())}
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert engine == "local" or addresses
    assert not list(home.glob("*ray*"))


def test_a_run_inside_a_comparison_equals_the_same_run_alone(tmp_path):
    assert_runs_inside_equal_runs_alone(tmp_path, "ray")
