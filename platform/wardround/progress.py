"""Progress bars for stages and rounds, on a terminal or in a notebook, and nowhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bars(
    stages: int, rounds: int, wanted: bool
) -> Iterator[Callable[[int, int, float | None], None]]:
    """Gives a function to call with the stage in hand, its finished rounds and the loss."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description:6}"), BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns,
        TimeElapsedColumn(),
        TextColumn("{task.fields[note]}"),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not (wanted and (console.is_terminal or console.is_jupyter)),
    ) as bars:
        outer = bars.add_task("Stages", total=stages, note="starting")
        inner = bars.add_task("Rounds", total=rounds + 1e-9, note="")

        def report(stage: int, round_: int, loss: float | None) -> None:
            bars.update(outer, completed=stage - 1, note="writing results" * (stage > stages))
            bars.update(inner, completed=round_, note="" if loss is None else f"loss {loss:.4g}")

        yield report
