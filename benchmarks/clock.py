"""Timing, for all benchmarks."""

import subprocess
import sys
import time

import numpy as np


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def python(*arguments, status=0):
    """The seconds that a fresh process takes, and what it prints."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(done.stderr[-4000:])
    return time.perf_counter() - began, done.stdout


def wardround(*arguments, status=0):
    return python("-m", "wardround", *arguments, status=status)[0]


def in_turn(repeats, *timings):
    """The median of each, when they are taken alternately."""
    return np.median([[timing() for timing in timings] for _ in range(repeats)], 0)


def require_same(ours, theirs, tolerance):
    if not np.allclose(ours, theirs, rtol=tolerance, atol=0):
        sys.exit(f"{ours} is not {theirs}, so the work was not equal.")
