"""Attaches to a cluster, or starts a Ray that only this user on this machine can reach.

A plain `ray.init()` listens on the machine's outward address, accepts any caller, and asks cloud
metadata addresses where it is, even with usage statistics off.
"""

import importlib
import ipaddress
import logging
import os
import secrets
import site
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from wardround.errors import InputError, StoppedError

PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: loopback only, on Linux too.
    "RAY_AUTH_MODE": "token",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_worker_niceness": "0",  # At Ray's own 15, workers starve on a busy machine.
}
LONGEST_FOLDER = 36
"""Ray's sockets lie some 70 characters below its folder, and a socket's path has at most 107."""
PATIENCE = 300.0
"""Seconds that a busy cluster has to find room for a worker."""


class WorkerLostError(StoppedError):
    """An actor has died, or its node has."""


class Runtime:
    """The few calls of Ray's that the engines need."""

    def __init__(self, ray: Any, private: bool) -> None:
        self._ray, self.private = ray, private
        """Whether we started it, so that its workers share our disk."""
        self._actors: list[Any] = []

    def nodes(self) -> list[Mapping[str, float]]:
        """The resources of each living node."""
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]

    def start_actor(self, cls: type, cpus: float, gpus: float) -> Any:
        options = {"num_cpus": cpus, "num_gpus": gpus, "scheduling_strategy": "SPREAD"}
        self._actors.append(self._ray.remote(**options)(cls).remote())
        return self._actors[-1]

    def placed(self, actor: Any) -> Any:
        """Waits until the actor runs and can find its caller's plug-ins, and returns it."""
        try:
            self.get(actor.__ray_call__.remote(_extend_path, sys.path), PATIENCE)
        except self._ray.exceptions.GetTimeoutError:
            raise StoppedError(
                f"Ray found no room for a worker in {PATIENCE:.0f} seconds. Resume the run when "
                "the cluster is free, or lower engine.workers in its study.toml."
            ) from None
        return actor

    def first_of(self, references: list[Any]) -> Any:
        """Waits for the first of these calls to finish, and returns it."""
        return self._ray.wait(references)[0][0] if references[1:] else references[0]

    def get(self, reference: Any, seconds: float | None = None) -> Any:
        """The result of an actor's call. Bad input found there is raised here as it was."""
        errors = self._ray.exceptions
        try:
            return self._ray.get(reference, timeout=seconds)
        except errors.RayTaskError as error:
            if isinstance(error.cause, InputError | StoppedError):
                raise error.cause from None
            raise
        except (errors.RayActorError, errors.ObjectLostError, errors.OutOfMemoryError) as error:
            raise WorkerLostError(
                f"A Ray worker keeps dying ({type(error).__name__}). If memory is short, lower "
                "engine.workers or engine.memory_gb in the run's study.toml. Then resume it."
            ) from None

    def dismiss(self, *actors: Any) -> None:
        """Kills the actors, after a moment in which they can remove what they have unpacked."""
        self._ray.wait([x.close.remote() for x in actors], num_returns=len(actors), timeout=2)
        for actor in actors:
            self._ray.kill(actor)
            self._actors.remove(actor)


def _extend_path(_actor: object, folders: list[str]) -> None:
    sys.path += [folder for folder in folders if folder not in sys.path]


@contextmanager
def ray_runtime(address: str | None = None) -> Iterator[Runtime]:
    """Yields the caller's running Ray, or else the cluster at `address`, or else a private Ray."""
    import ray

    private = not (address or ray.is_initialized())
    runtime = Runtime(ray, private)
    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(_attached(ray, address) if address else _private(ray))
        try:
            yield runtime
        finally:
            if not private and runtime._actors:
                runtime.dismiss(*runtime._actors)


@contextmanager
def _attached(ray: Any, address: str) -> Iterator[None]:
    """Attaches to a cluster, with the settings and token in the user's environment."""
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # Ray itself would try for many minutes.
            with socket.create_connection((host.strip("[]"), int(port)), 10) as probe:
                own = probe.getsockname()[0]
        loopback = address != "auto" and ipaddress.ip_address(own).is_loopback
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
        with mock.patch.dict(os.environ, quiet), _loopback() if loopback else nullcontext():
            # Told its address, Ray does not find it by a route to a public name server.
            known = {} if address == "auto" else {"_node_ip_address": own}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **known)
    except (OSError, OverflowError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at {address} ({str(error).splitlines()[0]}). Check "
            "engine.address and, if it needs a token, RAY_AUTH_MODE and RAY_AUTH_TOKEN."
        ) from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def _private(ray: Any) -> Iterator[None]:
    daemons: set[psutil.Process] = set()
    try:
        with _private_home() as home, _settings(PRIVATE | {"RAY_AUTH_TOKEN_PATH": f"{home}/token"}):
            others = set(psutil.Process().children())
            try:
                _start(ray, home)
                daemons = set(psutil.Process().children()) - others
                yield
            finally:
                ray.shutdown()
    finally:
        psutil.wait_procs(daemons, timeout=1)  # Ray kills them, but does not collect them.


def _loopback() -> AbstractContextManager[Any]:
    return mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False)


@contextmanager
def _private_home() -> Iterator[str]:
    """Makes a folder for Ray, removed with Ray's processes when the block or this process ends."""
    home = os.path.realpath(tempfile.mkdtemp(prefix="wardround", dir=_short_folder()))
    script = Path(__file__).with_name("ray_cleanup.py")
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
    """Sets environment variables for the block, and has Ray reread them at its start and end."""
    try:
        with mock.patch.dict(os.environ, variables), _loopback():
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
