"""The table for a paper, in LaTeX and in Markdown: a row for each method, the best in bold."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from wardround.analysis.comparison.signs import metric_signs
from wardround.data.scenario import Description
from wardround.study import Study
from wardround.text import figure, title

_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
_LATEX |= {"[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
COSTS = {"bytes": ("MB", 1e6), "seconds": ("Seconds", 1)}


def latex_text(text: str) -> str:
    return text.translate(str.maketrans(dict(_LATEX)))


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$!#@:]", r"\\\g<0>", " ".join(text.split()))


class Cell(NamedTuple):
    mean: str = ""
    interval: tuple[str, ...] = ()
    best: bool = False


class Row(NamedTuple):
    names: list[str]
    """The target, if there are several, and the method."""
    cells: list[Cell]


@dataclass(frozen=True)
class Paper:
    names: list[str]
    columns: list[tuple[str, int]]
    """Each heading, with -1 where lower is better."""
    blocks: list[list[Row]]
    """The rows of each target."""
    caption: str
    metrics: list[str]
    """Those of summary.csv that it shows."""

    def latex(self) -> str:
        def cell(own: Cell) -> str:
            mean, *ends = (x.replace("-", "$-$") for x in (own.mean, *own.interval))
            mean = rf"\textbf{{{mean}}}" if own.best else mean
            return mean + rf" {{\scriptsize [{', '.join(ends)}]}}" * bool(ends) or "--"

        def line(cells: list[str]) -> str:
            return " & ".join(cells) + r" \\"

        header, blocks = self._texts(latex_text, cell, (r"$\downarrow$", r"$\uparrow$"))
        lines = [
            f"% {latex_text(self.caption)}",
            f"% From summary.csv: {latex_text(', '.join(self.metrics))}. It needs booktabs.",
            rf"\begin{{tabular}}{{{'l' * len(self.names)}{'r' * len(self.columns)}}}",
            r"\toprule",
            line(header),
            *(text for rows in blocks for text in (r"\midrule", *map(line, rows))),
        ]
        return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])

    def markdown(self) -> str:
        def cell(own: Cell) -> str:
            mean = f"**{own.mean}**" if own.best else own.mean
            return mean + f" [{', '.join(own.interval)}]" * bool(own.interval) or "-"

        header, blocks = self._texts(markdown_text, cell, ("↓", "↑"))
        rule = ["---"] * len(self.names) + ["---:"] * len(self.columns)
        rows = header, rule, *(row for rows in blocks for row in rows)
        lines = [f"| {' | '.join(row)} |" for row in rows]
        return "\n".join([*lines, "", markdown_text(self.caption), ""])

    def _texts(
        self, text: Callable[[str], str], cell: Callable[[Cell], str], arrows: tuple[str, str]
    ) -> tuple[list[str], list[list[list[str]]]]:
        header = [*self.names, *(f"{text(name)} {arrows[sign > 0]}" for name, sign in self.columns)]
        blocks = [[[*map(text, x.names), *map(cell, x.cells)] for x in own] for own in self.blocks]
        return header, blocks


def paper_table(study: Study, data: Description, tables: Mapping[str, pd.DataFrame]) -> Paper:
    summary, costs = tables["summary"], tables["costs"].set_index("method")
    signs = {
        name: x
        for name, x in metric_signs(study, study.outcome.metrics.leading).items()
        if name in set(summary["metric"])
    }
    paid = {name: x for name, x in COSTS.items() if costs[name].notna().any()}
    targets = [target for target in data.columns.targets if target in set(summary["target"])]
    reference, blocks, several = data.columns.reference, [], len(targets) > 1
    for target in targets:
        own = summary[summary["target"] == target].set_index("method")
        columns = [
            _column(own, name, reference, sign, costs.index) for name, sign in signs.items()
        ] + [_cost(costs[name] / unit) for name, (_, unit) in paid.items()]
        names = [*costs.index, title(reference)]
        if reference.replace("_", "-") in costs.index or not any(x[-1].mean for x in columns):
            names.pop()
        rows = zip(names, zip(*columns, strict=True), strict=False)
        blocks.append([Row([*[target] * several, name], [*cells]) for name, cells in rows])
    headings = [(_heading(name), sign) for name, sign in signs.items()]
    headings += [(heading, -1) for heading, _ in paid.values()]
    shown = [x for name in signs for x in (name, f"{reference}_{name}")]
    shown = [name for name in shown if name in set(summary["metric"])]
    return Paper([*["Target"] * several, "Method"], headings, blocks, _caption(study), shown)


def _heading(metric: str) -> str:
    return "Forgetting" if metric.startswith("forgetting_") else title(metric)


def _caption(study: Study) -> str:
    seeds, site = study.compare.seeds, study.split.hold_out
    where = "the test examples" if site is None else f"the held-out site '{site}'"
    return (
        f"The final model on {where}. Means over {seeds} seed{'s' * (seeds > 1)}, with 95% "
        "intervals. Bold marks the best mean, not a significant difference."
    )


def _column(
    rows: pd.DataFrame, metric: str, reference: str, sign: int, methods: pd.Index
) -> list[Cell]:
    """A cell for each method, and a last one for the reference forecast."""
    figures = rows[["mean", "ci_low", "ci_high"]]
    own = figures[rows["metric"] == metric].reindex(methods)
    naive = figures[rows["metric"] == f"{reference}_{metric}"].reindex(methods[:1])
    largest = own["mean"].abs().max()
    places = 3 if not largest >= 1 else max(2 - math.floor(math.log10(largest)), 0)
    if 0 < largest < 0.01:
        places = min(1 - math.floor(math.log10(largest)), 6)
    best = round(sign * (sign * own["mean"]).max(), places)
    return [*_cells(own, places, best), *_cells(naive, places, math.nan)]


def _cells(figures: pd.DataFrame, places: int, best: float) -> Iterator[Cell]:
    for row in figures.to_numpy():
        mean, *ends = (
            f"{round(x, places) + 0.0:.{places}f}" if math.isfinite(x) else "" for x in row
        )
        yield Cell(mean, tuple(ends) * all(ends), round(row[0], places) == best)


def _cost(values: pd.Series) -> list[Cell]:
    texts = [figure(x) if math.isfinite(x) else "" for x in values]
    return [*(Cell(text, (), text == figure(values.min())) for text in texts), Cell()]
