"""Exported apps under Flower's own programs."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from helpers import visits
from helpers.exports import assert_as_simulated, exported

# Each message starts a process that imports torch, so the study sends few. Under `scaffold` a
# site keeps state from the first round to the second, which a restart must not lose.
BRIEF = {
    "model": "linear",
    "strategies": ["scaffold"],
    "stream": {"stages": 1},
    "training": {"rounds": 2, "learning_rate": 0.05},
}
TWO_SITES = visits(240).query("clinic != 'Cork'")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Flower:
    """The app's own script, as its README uses it."""

    def __init__(self, app):
        self.app, self.port, self.started = app, free_port(), []
        self.env = os.environ | {"PORT": str(self.port), "HOME": str(app.parent)}
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"

    def start(self, *arguments, log="log", **env):
        with (self.app.parent / log).open("a") as file:
            words = [self.app / "flower.sh", *map(str, arguments)]
            self.started.append(psutil.Popen(words, env=self.env | env, stdout=file, stderr=file))
        return self.started[-1]

    def do(self, *arguments, **env):
        assert self.start(*arguments, **env).wait(600) == 0, (self.app.parent / "log").read_text()

    def wait_for(self, text, log="log"):
        deadline = time.monotonic() + 600
        while text not in (found := (self.app.parent / log).read_text()):
            if time.monotonic() > deadline:
                raise TimeoutError(found)
            time.sleep(0.2)

    def node(self, config, log="log"):
        words = " ".join(f"{key}='{value}'" for key, value in config.items())
        keys = {"KEYS": f"{config['out']}-keys", "FLWR_HOME": f"{config['out']}-flwr"}
        return self.start(
            "supernode", f"127.0.0.1:{self.port}", words, "--port", free_port(), log=log, **keys
        )

    def make_key(self, config):
        self.do("key", KEYS=(keys := f"{config['out']}-keys"))
        Path(keys, "link.pem").write_bytes((self.app / "keys" / "link.pem").read_bytes())
        return Path(keys, "node.pub")

    def stop(self, *processes):
        family = []
        for process in processes:
            with contextlib.suppress(psutil.Error):
                family += [process, *process.children(recursive=True)]
                process.terminate()
        for process in psutil.wait_procs(family, timeout=10)[1]:
            process.kill()


@pytest.fixture
def flower(tmp_path):
    found = Flower(tmp_path / "app")
    yield found
    found.stop(*found.started)


def test_a_real_superlink_with_tls_and_keys(tmp_path, flower):
    _, local, configs = exported(tmp_path, TWO_SITES, **BRIEF)
    flower.do("certificate")
    flower.start("superlink")
    flower.wait_for("SuperExec")
    for config in configs:
        flower.do("register", flower.make_key(config))
    flower.make_key(stranger := configs[0] | {"out": str(tmp_path / "stranger")})
    assert flower.node(stranger, "stranger.log").wait(120) != 0
    flower.wait_for("Failed to activate SuperNode", "stranger.log")
    keyless = [
        "flower-supernode",
        "--superlink",
        f"127.0.0.1:{flower.port}",
        "--port",
        str(free_port()),
    ]
    keyless += ["--root-certificates", flower.app / "keys" / "link.pem"]
    assert subprocess.run(keyless, env=flower.env, timeout=120).returncode != 0
    nodes, run = [*map(flower.node, configs)], flower.start("run")
    flower.wait_for("Stage 1, round 1")
    flower.stop(nodes[1])
    flower.node(configs[1])
    assert run.wait(600) == 0, (tmp_path / "log").read_text()
    assert_as_simulated(flower.app / "run", local, configs)


def test_flowers_simulation_with_a_file_for_each_site(tmp_path, flower):
    app, local, configs = exported(tmp_path, TWO_SITES, **BRIEF)
    for config in configs:
        Path(config["table"]).rename(tmp_path / f"{config['site']}.csv")
    flower.do("simulate", "--run-config", f"table='{tmp_path}/{{site}}.csv'")
    homes = [{"out": path} for path in (app / "simulation" / "sites").iterdir()]
    assert_as_simulated(app / "simulation", local, homes)
