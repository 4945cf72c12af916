"""Progress bars, on a terminal or in a notebook, and nowhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

OnProgress = Callable[[int, int, float | None], None]
"""Hears of the stage in hand, its finished rounds, and the last round's loss."""


def bars(wanted: bool) -> Progress:
    """Makes a progress display, whose tasks each need a `note`."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description:6}"),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not (wanted and (console.is_terminal or console.is_jupyter)),
    )


@contextmanager
def progress_bars(stages: int, rounds: int, wanted: bool) -> Iterator[OnProgress]:
    """Shows one run's bars for stages and rounds, and yields the function that updates them."""
    with bars(wanted) as shown:
        outer = shown.add_task("Stages", total=stages, note="starting")
        # A bar that reaches its total stops its clock, and this one starts again in each stage.
        inner = shown.add_task("Rounds", total=rounds + 1e-9, note="")

        def report(stage: int, round_: int, loss: float | None) -> None:
            shown.update(outer, completed=stage - 1, note="writing results" * (stage > stages))
            shown.update(inner, completed=round_, note="" if loss is None else f"loss {loss:.4g}")

        yield report
