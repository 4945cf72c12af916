import os
import re
import shutil
import subprocess
import sys
import time

import psutil
import pytest
import torch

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
from wardround import InputError
from wardround.federation.engines.placement import pool_shape
from wardround.federation.engines.ray_runtime import ray_runtime
from wardround.runs.folder import storage
from wardround.study.run_keys import Engine

ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


@needs_shared
@pytest.mark.slow
def test_the_shared_studies_agree_on_both_engines(tmp_path):
    with ray_runtime():
        for study in sorted((SHARED / "studies").glob("*.toml")):
            assert_agree(
                *(
                    wardround.run(study, tmp_path / study.stem / e, engine=e)
                    for e in ("ray", "local")
                )
            )


@pytest.mark.slow
def test_node_with_dmopwc_agrees_on_both_engines(tmp_path):
    keys = {"strategies": ["dmopwc"], "model.cell": "gru", "training": {"rounds": 2}}
    keys |= {"pretraining": {"rounds": 1}, "stream": {"stages": 2}}
    with ray_runtime():
        for name, more in ("pbc-stage", {}), ("synthetic-fundus", {"data.synthetic.patients": 30}):
            runs = [
                wardround.run(name, tmp_path / name / e, engine=e, set=keys | more)
                for e in ("ray", "local")
            ]
            assert_agree(*runs, 1e-3)


@pytest.mark.slow
def test_ray_resumes_with_its_sites_stores_and_leaves_no_child(tmp_path, monkeypatch):
    method = {"strategies": ["dmopwc", "test_hooks:Counter"], "model": "mlp"}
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


@pytest.mark.slow
def test_nothing_of_ray_outlives_a_kill_9(tmp_path):
    study, out = write_study(tmp_path, visits(), training={"rounds": 150}), tmp_path / "out"
    with subprocess.Popen(command("run", study, "--engine", "ray", "--out", out)) as process:
        while process.poll() is None and not (out / storage.CHECKPOINT).exists():
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    assert len(family) > 4
    alive = psutil.wait_procs(family, timeout=10)[1]
    assert [p for p in alive if p.is_running() and p.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize(
    "engine", ["local", "ray", pytest.param("ray, imported earlier", marks=pytest.mark.slow)]
)
def test_a_run_uses_loopback_only_and_leaves_nothing_behind(tmp_path, engine):
    study, home = write_study(tmp_path, visits()), tmp_path / "home"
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


@pytest.mark.parametrize(
    "settings, sites, resources, expected",
    [
        ({}, 100, {"CPU": 2}, (2, 1, 0)),
        ({}, 100, {"CPU": 64}, (8, 8, 0)),
        ({}, 3, {"CPU": 16, "GPU": 1}, (3, 5, 0.333)),
        ({}, 3, {"CPU": 16, "GPU": 2}, (3, 5, 0.5)),
        ({"workers": 3}, 9, {"CPU": 2}, (3, 0.666, 0)),
        ({"gpu_share": 0.4}, 9, {"CPU": 8, "GPU": 2}, (4, 2, 0.4)),
        ({"device": "cpu"}, 9, {"CPU": 2, "GPU": 2}, (2, 1, 0)),
    ],
)
def test_the_pool_is_bounded_and_fits_the_machine(settings, sites, resources, expected):
    assert pool_shape(Engine(**settings), sites, [resources]) == expected


def test_a_pool_that_cannot_be_placed_is_refused():
    with pytest.raises(InputError, match="do not fit"):
        pool_shape(Engine(workers=3, gpu_share=0.5), 9, [{"CPU": 8, "GPU": 1}])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("data", [{}, {"targets": ["grade"], "kind": "grade"}])
@pytest.mark.parametrize(
    "method", [{}, {"strategies": ["dmopwc"], "model": "mlp"}, {"model": "node", "pretraining": {}}]
)
def test_a_gpu_agrees_with_the_cpu(run, data, method):
    assert_agree(
        *(run(visits(), data, engine={"device": d}, **method) for d in ("cuda", "cpu")), 1e-3
    )
