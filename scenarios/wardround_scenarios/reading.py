"""Finds the header, delimiter and decimal mark of a table, and reads its cells."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from wardround.errors import InputError, suggest
from wardround.study.data_keys import Data
from wardround.text import read_text

MISSING = ("", "na", "n/a", "nan", "<na>", "nat", "null", "#n/a", ".", "?", "-", "--", "–", "—")  # noqa: RUF001
DELIMITERS = ",;\t|"
HEADER_LINES = 50


@dataclass(frozen=True)
class Table:
    """Cells as they were saved. The frame's index is the row number that a user would look for."""

    frame: pd.DataFrame
    name: str
    data: Data
    decimal: str = "."

    def column(self, name: str, key: str) -> str:
        """The header that a study's `key` means by `name`, whatever its case and spaces."""
        found = self._headers.get(fold(name), [])
        found = [header for header in found if header == name.strip()] or found
        if not found:
            hint = suggest(name, self.frame.columns)
            raise InputError(f"{self.name} has no column '{name}' ({key}). {hint}")
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named '{name}'. Rename one.")
        return found[0]

    def has(self, name: str) -> bool:
        return fold(name) in self._headers

    def fault(self, position: int, column: str, problem: str) -> InputError:
        return InputError(
            f"{self.name}, row {self.frame.index[position]}, column '{column}': {problem}"
        )

    @cached_property
    def marks(self) -> frozenset[str]:
        """What stands for a missing value, folded."""
        declared = (
            f"{mark:.15g}" if isinstance(mark, float) else mark for mark in self.data.missing
        )
        return frozenset([*MISSING, *map(fold, declared)])

    @cached_property
    def _headers(self) -> dict[str, list[str]]:
        headers: dict[str, list[str]] = {}
        for header in self.frame.columns:
            headers.setdefault(fold(header), []).append(header)
        return headers


def fold(text: str) -> str:
    """The text without its letter case and stray spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def read_table(data: Data) -> Table:
    """The study's table, less its empty rows."""
    if provider := data.provider():
        name = f"The data set {data.source.name}" if data.source else "The synthetic cohort"
        table = Table(provider.table(), name, data)
    elif data.table is None:
        raise InputError("data.table is required: a file name, or in Python a DataFrame.")
    else:
        ids = [name for name in (data.patient, data.site, data.series, data.item) if name]
        labels = [*data.targets, *data.graders] if data.kind != "score" else []
        wanted = [*ids, *data.targets, *data.features]
        table = _read(data.table, data, "The DataFrame", wanted, [*ids, *data.categorical, *labels])
    if table.frame.empty:
        raise InputError(f"{table.name} has no rows below its header.")
    return table


def read_other(source: Path | pd.DataFrame, data: Data, key: str, columns: list[str]) -> Table:
    """A further table of the study's, whose `columns` are read as text."""
    return _read(source, data, f"The DataFrame of {key}", columns, columns)


def _read(
    source: Path | pd.DataFrame, data: Data, name: str, wanted: list[str], words: list[str]
) -> Table:
    if isinstance(source, Path):
        return _read_file(source, data, wanted, {*map(fold, words)})
    frame = source if source.index.names == [None] else _with_index(source)
    frame = frame.set_axis([str(header).strip() for header in frame.columns], axis=1)
    return Table(_filled_rows(frame), name, data, data.decimal or ".")


def _with_index(frame: pd.DataFrame) -> pd.DataFrame:
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels)


def _read_file(path: Path, data: Data, wanted: list[str], textual: set[str]) -> Table:
    text = read_text(path)
    stream = io.StringIO(text, newline=None)
    line, delimiter, header = _find_header(stream, wanted, path)
    decimal = data.decimal or _decimal_mark(text, delimiter, path)
    usual = [form for mark in MISSING if "-" not in mark for form in {mark, mark.upper()}]
    marks: Any = {i: [""] if fold(name) in textual else usual for i, name in enumerate(header)}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                stream,
                sep=delimiter,
                decimal=decimal,
                names=range(len(header)),
                dtype={i: str for i, name in enumerate(header) if fold(name) in textual},
                na_values=marks,
                keep_default_na=False,
                index_col=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        found = re.search(r"in line (\d+)|at row (\d+)", str(error))
        row = line + (int(found[1] or int(found[2]) + 1) if found else 1)
        raise InputError(
            f"{path}, row {row}: its cells do not line up with the {len(header)} of the header. "
            f"Look for an unclosed quote, or a '{delimiter}' in a cell without quotes."
        ) from None
    frame = frame.set_axis(header, axis=1).set_axis(frame.index + line + 1)
    return Table(_filled_rows(frame), str(path), data, decimal)


def _find_header(
    stream: io.StringIO, names: Sequence[str], path: Path
) -> tuple[int, str, list[str]]:
    """The first line that holds most of the study's columns. Leaves the stream just below it."""
    wanted, best = {*map(fold, names)}, ((-1, -1), 0, ",")
    for number, line in enumerate(itertools.islice(stream, HEADER_LINES)):
        for delimiter in (d for d in DELIMITERS if d in line or d == ","):
            cells = [fold(cell).strip('"') for cell in line.split(delimiter)]
            found = len(wanted.intersection(cells))
            if (fit := (found, 0 if found else len(cells))) > best[0]:
                best = fit, number, delimiter
        if best[0][0] == len(wanted):
            break
    _, number, delimiter = best
    stream.seek(0)
    lines = itertools.islice(stream, number, None)
    try:
        header = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), None)
    except csv.Error:
        raise InputError(f"{path}, row {number + 1}: the header has an unclosed quote.") from None
    if not header:
        raise InputError(f"{path} is empty. It needs a header, and rows below it.")
    return number + 1, delimiter, [name.strip() for name in header]


def _decimal_mark(text: str, delimiter: str, path: Path) -> str:
    """A comma if cells such as 3,25 say so. Cells such as 1,250 could mean either."""
    if delimiter == "," or "," not in text:
        return "."
    edge = f"{re.escape(delimiter)}\r\n"
    cells = re.finditer(rf'(?<=[{edge}])[ "]*([-+]?\d*[.,]\d+)[ "]*(?![^{edge}])', text)
    kinds, example = Counter[tuple[str, bool]](), ""
    for cell in itertools.islice(cells, 100_000):
        unsure = bool(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", cell[1]))
        kinds["," if "," in cell[1] else ".", unsure] += 1
        example = cell[1] if unsure and "," in cell[1] else example
    if example and not (kinds[",", False] or kinds[".", False]):
        raise InputError(
            f"{path}: the comma in {example} could mark decimals or thousands. "
            'Set data.decimal = "," for decimals; remove separators of thousands.'
        )
    return "," if kinds[",", False] > kinds[".", False] else "."


def _filled_rows(frame: pd.DataFrame) -> pd.DataFrame:
    suspects = frame.iloc[:, 0].isna().to_numpy(copy=True)
    if suspects.any():
        suspects[suspects] = frame[suspects].isna().all(axis=1)
        return frame[~suspects]
    return frame
