"""A Ray cluster of several nodes on loopback, which a study joins by its address."""

import contextlib
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import wardround
from helpers import OUTPUTS, assert_agree, command, contents, visits, write_study
from wardround import InputError
from wardround.federation.engines import ray_runtime

PLUG_IN = """
import dataclasses, os, pathlib, time
import wardround

@dataclasses.dataclass(frozen=True)
class Pause(wardround.Strategy):
    \"""Says where it runs. Once, in mid-round, it waits to be killed.\"""
    folder: str = ""

    def report(self, site, weights):
        folder = pathlib.Path(self.folder)
        node, gpus = os.getppid(), os.environ.get("CUDA_VISIBLE_DEVICES")
        (folder / f"at-{os.getpid()}").write_text(f"{node} {gpus} {__file__}")
        if site.stage == 2 and site.round == 2 and (folder / f"doomed-{node}").exists():
            (folder / "paused").touch()
            time.sleep(60)
        return {}
"""


@pytest.fixture
def cluster():
    """A head without CPUs, under the private settings of our own Ray."""
    from ray.cluster_utils import Cluster

    with contextlib.ExitStack() as stack:
        home = stack.enter_context(ray_runtime._private_home())
        # Whatever its `temp_dir`, a Cluster notes its address in $RAY_TMPDIR/ray, and expects that.
        Path(home, "ray").mkdir()
        own = {"RAY_AUTH_TOKEN_PATH": f"{home}/token", "HOME": home, "RAY_TMPDIR": home}
        stack.enter_context(ray_runtime._settings(ray_runtime.PRIVATE | own))
        quick = {"health_check_period_ms": 500, "health_check_initial_delay_ms": 0}
        head = {"num_cpus": 0, "include_dashboard": False, "temp_dir": home}
        head |= {"node_ip_address": "127.0.0.1", "_system_config": quick}
        stack.callback((found := Cluster(True, head_node_args=head)).shutdown)
        yield found


def add_node(cluster, **resources):
    node = cluster.add_node(node_ip_address="127.0.0.1", **resources)
    return node, node.all_processes["raylet"][0].process.pid


def plugged_study(folder, cluster, **sections):
    (folder / "pause.py").write_text(PLUG_IN)
    method = ["scaffold", "replay", {"name": "pause:Pause", "folder": str(folder)}]
    engine = {"address": cluster.address, "checkpoint_seconds": 1000}
    return write_study(
        folder, visits(), strategies=method, training={"rounds": 3}, engine=engine, **sections
    )


def places(folder):
    return [path.read_text().split() for path in folder.glob("at-*")]


def test_a_study_survives_a_killed_node_with_the_same_bytes(tmp_path, cluster):
    (_, spared), (doomed, raylet) = (add_node(cluster, num_cpus=1) for _ in range(2))
    study = plugged_study(tmp_path, cluster)
    calm = wardround.run(study, tmp_path / "calm")
    assert {int(node) for node, *_ in places(tmp_path)} == {spared, raylet}
    assert not any(file.startswith(str(tmp_path)) for *_, file in places(tmp_path))
    (tmp_path / f"doomed-{raylet}").touch()
    with subprocess.Popen(command("run", study, "--out", tmp_path / "stormy")) as process:
        while process.poll() is None and not (tmp_path / "paused").exists():
            time.sleep(0.05)
        for worker in psutil.Process(raylet).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                worker.kill()
        cluster.remove_node(doomed, allow_graceful=False)
    assert process.returncode == 0 and (tmp_path / "paused").exists()
    assert contents(tmp_path / "stormy") == contents(calm.folder)
    assert_agree(calm, wardround.run(study, tmp_path / "local", engine="local"))


def test_workers_share_logical_gpus_and_a_comparison_comes_back_whole(tmp_path, cluster):
    add_node(cluster, num_cpus=3, num_gpus=2)
    study = plugged_study(tmp_path, cluster, arms={"own": {}})
    wardround.run(study, tmp_path / "run", set={"engine.gpu_share": 0.5})
    assert len(places(tmp_path)) == 3
    assert {gpus for _, gpus, _ in places(tmp_path)} == {"0", "1"}
    away, here = (
        wardround.compare(
            study, "own,ridge", 2, tmp_path / name, engine=name, set={"engine.workers": n}
        )
        for name, n in (("ray", 2), ("local", 1))
    )
    assert np.allclose(away.summary["mean"], here.summary["mean"])
    runs = [x.folder / "own" / "seed-1" for x in (away, here)]
    assert contents(runs[0], OUTPUTS[:3]) == contents(runs[1], OUTPUTS[:3])


def test_a_cluster_that_is_not_there_is_a_quick_message(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"engine\.address"):
            run(visits(), engine={"address": f"127.0.0.1:{closed.getsockname()[1]}"})
