"""A command that is killed or interrupted loses nothing."""

import random
import signal
import subprocess
import time

import psutil
import pytest

import wardround
from helpers import (
    command,
    contents,
    visits,
    write_study,
)
from helpers.comparisons import QUICK
from helpers.forks import exit_status, fork_command
from wardround import InputError
from wardround.runs.folder import File, RunFolder, storage

STORMY = dict.fromkeys(("drop_out", "late", "non_finite", "wrong_shape", "repeated"), 0.15)


def test_a_killed_comparison_leaves_no_worker_and_resumes(tmp_path):
    sections = QUICK | {"compare": {"methods": ["default", "ewc"], "seeds": 4}}
    path, out = write_study(tmp_path, visits(), **sections), tmp_path / "out"
    process = fork_command("compare", path, "--out", out)
    while process.is_alive() and not list(out.glob("*/*/checkpoint.safetensors")):
        time.sleep(0.01)
    workers = psutil.Process(process.pid).children()
    process.kill()
    process.join()
    assert not (out / "summary.csv").exists()
    assert exit_status("resume", out) == 0
    assert not [w for w in workers if w.is_running() and w.status() != psutil.STATUS_ZOMBIE]
    whole = wardround.compare(path, out=tmp_path / "whole")
    assert contents(out, ["summary.csv"]) == contents(whole.folder, ["summary.csv"])


def hear_ctrl_c():
    """A shell's background job, as a CI run may be, ignores it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_a_second_process_is_refused_and_ctrl_c_loses_nothing(tmp_path):
    sections = {
        "strategies": ["curvature"],
        "training": {"rounds": 40},
        "engine": {"checkpoint_seconds": 0.05},
    }
    study, out = write_study(tmp_path, visits(), **sections), tmp_path / "out"
    with subprocess.Popen(
        command("run", study, "--out", out), stderr=subprocess.PIPE, preexec_fn=hear_ctrl_c
    ) as process:
        while process.poll() is None and not (out / File.CHECKPOINT).exists():
            time.sleep(0.002)
        with pytest.raises(InputError, match="Another process"):
            wardround.resume(out)
        process.send_signal(signal.SIGINT)
        assert b"resume" in process.stderr.read()
    assert process.returncode == 1
    assert contents(wardround.resume(out).folder) == contents(
        wardround.run(study, tmp_path / "a").folder
    )


def test_fifty_kills_at_random_moments_change_no_byte(tmp_path):
    sections = {"model": "progressive", "strategies": ["default", "scaffold"], "faults": STORMY}
    sections |= {"training": {"rounds": 40}, "engine": {"checkpoint_seconds": 0}}
    study, out = write_study(tmp_path, visits(), **sections), tmp_path / "killed"
    whole, moments = wardround.run(study, tmp_path / "whole"), random.Random(0)

    def stamp():
        return [
            (x.name, x.exists()) for x in out.glob("*")
        ], out.exists() and out.stat().st_mtime_ns

    for _ in range(50):
        arguments = ("resume", out) if RunFolder(out).begun else ("run", study, "--out", out)
        process = fork_command(*arguments)
        for _ in range(moments.randint(1, 4)):  # So that a slow machine gets as far as a fast one.
            before = stamp()
            while process.is_alive() and stamp() == before:
                time.sleep(0.001)
        time.sleep(moments.uniform(0, 0.02))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert storage.recover_checkpoint(RunFolder(out), [])[0].curve
    assert exit_status("resume", out) == 0
    assert contents(out) == contents(whole.folder)


@pytest.mark.parametrize("once_there_is", ["run.json", "checkpoint.safetensors"])
def test_kill_9_and_resume_give_the_same_bytes(tmp_path, once_there_is):
    sections = {
        "strategies": ["curvature"],
        "training": {"rounds": 20},
        "engine": {"checkpoint_seconds": 0.05},
    }
    study, out = write_study(tmp_path, visits(), **sections), tmp_path / "killed"
    process = fork_command("run", study, "--out", out)
    while process.is_alive() and not (out / once_there_is).exists():
        time.sleep(0.002)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert not (out / "report.html").exists()
    assert exit_status("resume", out) == 0
    assert contents(out) == contents(wardround.run(study, tmp_path / "whole").folder)
