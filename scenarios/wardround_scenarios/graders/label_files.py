"""Reads graders' class labels and comparisons, and says which row will not do."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.examples.arrays import Floats, Integers, Targets
from wardround.study import Study
from wardround.text import live, natural, word_key
from wardround_scenarios.tables import cells
from wardround_scenarios.tables.cells import Words, expand
from wardround_scenarios.tables.reading import Table, matching, read_other
from wardround_scenarios.tables.variables import read_labels

GRADES = {"item": int, "grader": object, "value": float, "stage": int}
COMPARISONS = {"first": int, "second": int, "grader": object, "win": float, "stage": int}
SIDES = {"first": 1.0, "left": 1.0, "second": 0.0, "right": 0.0}
SIDES |= dict.fromkeys(("tie", "equal", "same", "draw"), 0.5)


def frame(columns: dict[str, Any], parts: Sequence[pd.DataFrame] = ()) -> pd.DataFrame:
    """Joins the parts into one table, in an order that does not depend on theirs."""
    whole = pd.concat([pd.DataFrame(columns=list(columns)).astype(columns), *parts])
    if "task" in whole:  # A page that is saved twice gives its earlier answers twice.
        whole = whole.sort_values("saved")
        whole = whole[whole["task"].isna() | ~whole.duplicated(["task", "grader"], keep="last")]
    whole = whole[list(columns)]
    if "win" in whole:
        pair, swap = whole[["first", "second"]], (whole["first"] > whole["second"]).to_numpy()
        win = np.where(swap, 1 - whole["win"], whole["win"])
        whole = whole.assign(first=pair.min(axis=1), second=pair.max(axis=1), win=win)
    return whole.astype(columns).sort_values(list(columns), ignore_index=True)


@dataclass(frozen=True)
class GraderLabels:
    """Labels of items, which are rows. A label's `stage` is the earliest that it may have."""

    grades: pd.DataFrame
    """`item, grader, value, stage`. A value is a score, or a code of the targets' labels."""
    comparisons: pd.DataFrame
    """`first, second, grader, win, stage`, the lower item first. `win` is 1, 0.5 or 0 for it."""

    def renumbered(self, new: Integers) -> "GraderLabels":
        grades = self.grades.assign(item=new[self.grades["item"]])
        ends = {end: new[self.comparisons[end]] for end in ("first", "second")}
        return GraderLabels(
            frame(GRADES, [grades]), frame(COMPARISONS, [self.comparisons.assign(**ends)])
        )


def consensus(grades: pd.DataFrame, study: Study, items: int) -> Floats:
    """Each item's target, from its graders' labels."""
    agreed = study.data.outcome.consensus(grades.groupby("item")["value"])
    return agreed.reindex(range(items)).to_numpy(np.float64)


def read_grader_labels(
    table: Table,
    study: Study,
    targets: Targets,
    sites: Words | None,
    optional: bool,
    gone: Collection[str] = (),
) -> tuple[GraderLabels, Targets]:
    """Reads graders' labels, and fills the targets that the table lacks with their consensus.

    With `optional`, a file may be yet to come. The labels of items that are `gone` go too.
    """
    data, parts = study.data, list[tuple[pd.DataFrame, Targets]]()
    items = _Items(table) if data.grades is not None or data.comparisons is not None else None
    for name in expand(table, data.graders, "data.graders", set()):
        own = pd.DataFrame({"item": range(len(table.frame)), "grader": name, "stage": 0})
        parts.append((own, read_labels(table, [name])))
    for file in _files(table, "grades", ["item", "grader", "grade"], optional, gone):
        assert items
        own = pd.DataFrame({"item": items.find(file, "item"), **_who_and_when(file)})
        parts.append((own, read_labels(file, [file.column("grade", "data.grades")])))
    spelling = {k: v for _, read in parts for k, v in read.spelling.items()} | targets.spelling
    labels = sorted(spelling, key=natural)
    grades = [own.assign(value=read.recoded(labels)[:, 0]).dropna() for own, read in parts]
    files = _files(table, "comparisons", ["first", "second", "grader", "winner"], optional, gone)
    compared = [_comparisons(file, items, sites) for file in files if items]
    given = GraderLabels(frame(GRADES, grades), frame(COMPARISONS, compared))
    values = targets.recoded(labels)
    agreed = consensus(given.grades, study, len(values))[:, None]
    return given, Targets(np.where(np.isnan(values), agreed, values), labels, spelling)


class _Items:
    """Finds the table's row that a label names."""

    def __init__(self, table: Table) -> None:
        self.table, column = table, table.column(str(table.data.item), "data.item")
        names = cells.words(table, column, name=True, exact=True)
        twice = pd.Series(names.codes).duplicated().to_numpy() | names.missing
        problem = "label files need each row to have a name of its own. Give it one."
        table.refuse(twice, column, problem)
        self.rows = dict[str, int](zip(names.keys, np.argsort(names.codes).tolist(), strict=True))
        # A spreadsheet drops leading zeros, from either file.
        bare = pd.Series(self.rows.values(), [key.lstrip("0") for key in self.rows])
        self._bare: dict[Any, int] = bare[~bare.index.duplicated(keep=False)].to_dict()

    def row(self, word: str) -> int:
        """The row of the item with this name; -1 if there is none."""
        return self.rows.get(word, self.rows.get(live(word), self._bare.get(word.lstrip("0"), -1)))

    def find(self, file: Table, name: str) -> Integers:
        column = file.column(name, "a label file")
        words = cells.words(file, column, name=True, exact=True)
        rows = words.of_rows(self.row(key) if key else -1 for key in words.keys)
        if rows.min() < 0:
            word = words.spellings[words.codes[rows.argmin()]]
            problem = f"{self.table.name} has no item '{word}'. Correct it, or remove the row."
            raise file.fault(int(rows.argmin()), column, problem)
        return rows


def _files(
    table: Table, key: str, columns: list[str], optional: bool, gone: Collection[str]
) -> Iterator[Table]:
    source = getattr(table.data, key)
    sources = [] if source is None else [source]
    if isinstance(source, Path) and not (sources := matching(source)) and not optional:
        raise InputError(f"data.{key}: there is no file {source}. Check the path.")
    files = (read_other(each, table.data, f"data.{key}", columns) for each in sources)
    kept = (_without(file, gone) for file in files if len(file.frame))
    return (file for file in kept if len(file.frame))


def _without(file: Table, gone: Collection[str]) -> Table:
    named = np.zeros(len(file.frame), bool)
    for name in filter(file.has, ("item", "first", "second") if gone else ()):
        words = cells.ids(file, name, "a label file")
        named |= words.of_rows(live(key) in gone for key in words.keys)
    return replace(file, frame=file.frame[~named])


def _who_and_when(file: Table) -> dict[str, Any]:
    found: dict[str, Any] = {"grader": "unnamed", "stage": 0}
    for name in filter(file.has, ("annotator", "rater", "grader")):
        words = cells.words(file, file.column(name, ""), name=True)
        found["grader"] = words.of_rows((live(x) or "unnamed" for x in words.keys), object)
    if file.has("task") and file.has("saved"):
        found |= {name: file.frame[file.column(name, "")].to_numpy() for name in ("task", "saved")}
    if file.has("stage"):
        column = file.column("stage", "")
        stage = np.nan_to_num(cells.numbers(file, [column], "Stages count from 1.")[:, 0], nan=1)
        wrong = (stage % 1 > 0) | (stage < 1) | (stage > 1000)
        file.refuse(wrong, column, "a stage is a whole number from 1 to 1,000.")
        found["stage"] = stage.astype(np.int64)
    return found


def _comparisons(file: Table, items: _Items, sites: Words | None) -> pd.DataFrame:
    first, second = items.find(file, "first"), items.find(file, "second")
    column = file.column("winner", "data.comparisons")
    words = cells.words(file, column, name=True, exact=True)
    named = words.of_rows(items.row(key) if key else -1 for key in words.keys)
    meant = SIDES | dict.fromkeys(file.marks, 0.5)
    said = words.of_rows(meant.get(word_key(key), np.nan) for key in words.keys)
    win = np.select([named == first, named == second], [1.0, 0.0], said)
    apart = sites.codes[first] != sites.codes[second] if sites else np.zeros(len(win), bool)
    file.refuse(first == second, "second", "an item is compared with itself. Remove the row.")
    file.refuse(apart, "second", "the two items are at different sites. Remove the row.")
    problem = "it should be one of the row's two items, or empty for a tie."
    file.refuse(np.isnan(win), column, problem)
    return pd.DataFrame({"first": first, "second": second, "win": win, **_who_and_when(file)})
