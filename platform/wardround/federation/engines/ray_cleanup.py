"""Waits for a private Ray's owner to finish or die, then removes what is left of that Ray.

`ray.shutdown()` returns while its workers are still alive, and after `kill -9` its agents linger.
It runs as a process of its own, with the Ray's folder as its argument.
"""

import shutil
import signal
import sys
from contextlib import suppress

import psutil


def belongs(process: psutil.Process, home: str) -> bool:
    """Whether a process is this Ray's: daemons name its folder, and workers write logs there."""
    words = process.cmdline()
    if words and words[0].startswith("ray::"):
        return any(file.path.startswith(f"{home}/") for file in process.open_files())
    return any(f"={home}/session_" in word for word in words)


def main(home: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdin.read(1)
    left = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if belongs(process, home):
                process.kill()
                left.append(process)
    psutil.wait_procs(left, timeout=0.5)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1])
