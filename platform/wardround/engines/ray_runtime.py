"""Starts a Ray that only this user on this machine can reach, and that calls nobody.

A plain `ray.init()` listens on the machine's outward address, accepts any caller, and asks cloud
metadata addresses where it is, even with usage statistics off.
"""

import importlib
import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from wardround.errors import InputError

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: loopback only, on Linux too.
    "RAY_AUTH_MODE": "token",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_worker_niceness": "0",  # At Ray's own 15, workers starve on a busy machine.
}
LONGEST_FOLDER = 36
"""Ray's sockets lie some 70 characters below its folder, and a socket's path has at most 107."""


class Runtime:
    """The few calls of Ray's that the engines need."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self.actors: list[Any] = []

    def resources(self) -> Mapping[str, float]:
        return dict(self._ray.cluster_resources())

    def start_actor(self, cls: type, cpus: float, gpus: float, *arguments: Any) -> Any:
        remote = self._ray.remote(num_cpus=cpus, num_gpus=gpus)(cls)
        self.actors.append(remote.remote(*arguments))
        self.actors[-1].__ray_call__.remote(_extend_path, sys.path)
        return self.actors[-1]

    def first_of(self, references: list[Any]) -> Any:
        """The call that finishes first."""
        return self._ray.wait(references)[0][0]

    def get(self, reference: Any) -> Any:
        """The result of an actor's call. Bad input found there is raised here as it was."""
        try:
            return self._ray.get(reference)
        except self._ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise error.cause from None
            raise


def _extend_path(_actor: object, folders: list[str]) -> None:
    """So that a worker finds the plug-ins that its caller can."""
    sys.path += [folder for folder in folders if folder not in sys.path]


@contextmanager
def ray_runtime() -> Iterator[Runtime]:
    """The Ray that the caller has already started, or else a private one for the block."""
    import ray

    runtime = Runtime(ray)
    if ray.is_initialized():
        try:
            yield runtime
        finally:
            for actor in runtime.actors:
                ray.kill(actor)
        return
    daemons: set[psutil.Process] = set()
    try:
        with _private_home() as home, _settings(PRIVATE | {"RAY_AUTH_TOKEN_PATH": f"{home}/token"}):
            others = set(psutil.Process().children())
            try:
                _start(ray, home)
                daemons = set(psutil.Process().children()) - others
                yield runtime
            finally:
                ray.shutdown()
    finally:
        psutil.wait_procs(daemons, timeout=1)  # Ray kills them, but does not collect them.


@contextmanager
def _private_home() -> Iterator[str]:
    """A folder for Ray. When the block or this process ends, it goes, with all that ran from it."""
    home = os.path.realpath(tempfile.mkdtemp(prefix="wardround", dir=_short_folder()))
    script = Path(__file__).with_name("ray_janitor.py")
    janitor = subprocess.Popen([sys.executable, "-P", script, home], stdin=subprocess.PIPE)
    try:
        # With this file in its home Ray believes that it knows its cloud, and does not ask.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        Path(home, "token").write_text(secrets.token_hex(32))
        yield home
    finally:
        janitor.communicate(b".")


def _short_folder() -> str:
    folder = tempfile.gettempdir()
    return folder if len(folder) + len("/wardround12345678") <= LONGEST_FOLDER else "/tmp"


@contextmanager
def _settings(variables: Mapping[str, str]) -> Iterator[None]:
    """Ray reads these as it loads, so it is told again, and again when they are undone."""
    loopback = mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)
    try:
        with mock.patch.dict(os.environ, variables), loopback:
            os.environ.pop("RAY_AUTH_TOKEN", None)
            _reread_settings()
            yield
    finally:
        _reread_settings()


def _reread_settings() -> None:
    core = importlib.import_module("ray._raylet")
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


def _start(ray: Any, home: str) -> None:
    # Ray's processes inherit the private home, but must still find packages in the real one.
    inherited = {"HOME": home, "PYTHONUSERBASE": site.getuserbase()}
    with mock.patch.dict(os.environ, inherited), warnings.catch_warnings(action="ignore"):
        ray.init(
            address="local",
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _node_ip_address="127.0.0.1",
            _temp_dir=home,
        )
