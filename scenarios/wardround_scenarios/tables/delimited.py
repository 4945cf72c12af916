"""Finds the header, delimiter and decimal mark of a text table, and reads its cells."""

import csv
import io
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from wardround.errors import InputError
from wardround.study.data_keys import Data
from wardround.text import fold, read_text

MISSING = ("", "na", "n/a", "nan", "<na>", "nat", "null", "#n/a", ".", "?", "-", "--", "–", "—")  # noqa: RUF001
DELIMITERS = ",;\t|"
HEADER_LINES = 50


def read_delimited(
    path: Path, data: Data, wanted: list[str], textual: set[str]
) -> tuple[pd.DataFrame, str]:
    """Reads a text table's cells, by row number, and decimal mark. `textual` columns stay text."""
    text = read_text(path)
    line, start, delimiter, header = find_header(text, wanted, path)
    if data.header:
        line, start, header = 0, 0, declared_header(data, header, path)
    decimal = data.decimal or _decimal_mark(text, delimiter, path)
    usual = [form for mark in MISSING if "-" not in mark for form in {mark, mark.upper()}]
    marks: Any = {i: [""] if fold(name) in textual else usual for i, name in enumerate(header)}
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                io.BytesIO(text[start:].encode()),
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
    return frame, decimal


def declared_header(data: Data, own: list[str], path: Path) -> list[str]:
    """The names in `data.header`, or else the file's own."""
    if len(names := data.header or own) != len(own):
        raise InputError(f"data.header has {len(names)} names, and {path} {len(own)} columns.")
    return names


def find_header(text: str, names: Sequence[str], path: Path) -> tuple[int, int, str, list[str]]:
    """Finds the first line with most of `names`. Returns its number, end, delimiter and cells."""
    lines = re.finditer(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n", text)
    top = list(itertools.islice(lines, 2 * HEADER_LINES))
    wanted, best = {*map(fold, names)}, ((-1, -1), 0, ",")
    for number, line in enumerate(x[0] for x in top[:HEADER_LINES]):
        for delimiter in (d for d in DELIMITERS if d in line or d == ","):
            cells = [fold(cell).strip('"') for cell in line.split(delimiter)]
            found = len(wanted.intersection(cells))
            if (fit := (found, 0 if found else _filled(line, delimiter))) > best[0]:
                best = fit, number, delimiter
        if wanted and best[0][0] == len(wanted):
            break
    _, number, delimiter = best
    reader = csv.reader((x[0] for x in top[number:]), delimiter=delimiter, skipinitialspace=True)
    try:
        header = next(reader, None)
    except csv.Error:
        raise InputError(f"{path}, row {number + 1}: the header has an unclosed quote.") from None
    if not header:
        raise InputError(f"{path} is empty. It needs a header, and rows below it.")
    end = top[number + reader.line_num - 1].end()
    return number + 1, end, delimiter, [name.strip() for name in header]


def _filled(line: str, delimiter: str) -> int:
    """How many cells of a line have anything in them."""
    return sum(bool(cell.strip()) for cell in re.sub(r'"[^"]+"', "x", line).split(delimiter))


def _decimal_mark(text: str, delimiter: str, path: Path) -> str:
    """Detects the decimal mark from cells such as 3,25. Cells such as 1,250 could mean either."""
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
