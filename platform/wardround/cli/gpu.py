"""The `check-gpu` command and its output."""

import math

import torch

from wardround.cli import display


def check_gpu() -> bool:
    """Checks the GPU, if there is one, and returns whether nothing is wrong."""
    if not torch.cuda.is_available():
        display.lines(["Torch finds no GPU, so nothing was checked."])
        return True
    display.lines([f"Checking {torch.cuda.get_device_name()} with torch {torch.__version__}."])
    return report("cuda")


def report(device: str, *only: str) -> bool:
    """Prints a row for each family, and then its problems; returns whether there were none."""
    from wardround.testing.gpu import TOLERANCE, check_families

    rows, problems = [], []
    for found in check_families(device, only):
        waits = "yes" if found.waits_at else "adaptive" if found.may_wait else "no"
        times = (_shown(1000 * x, ",.0f") for x in (found.cpu_seconds, found.device_seconds))
        verdict = "FAILED" if found.problem else "ok"
        facts = "" if found.error else waits, _shown(found.difference, ".1e")
        rows.append((found.family, verdict, *facts, *times))
        problems += [f"{found.family}: {found.problem}"] if found.problem else []
    header = "Family", "Result", "Steps wait", "Difference", "CPU ms", f"{device.upper()} ms"
    display.table(header, rows, left=3)
    display.lines(problems or [f"Every family agrees with the CPU to within {TOLERANCE}."])
    return not problems


def _shown(number: float, form: str) -> str:
    return "" if math.isnan(number) else format(number, form)
