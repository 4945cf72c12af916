"""Turns a table with a column for each visit into one with a row for each."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.text import fold
from wardround_scenarios.tables import cells
from wardround_scenarios.tables.reading import Table


def lengthened(table: Table, later: bool = False) -> Table:
    """Reshapes a wide table to have a row for each visit at which anything was recorded.

    A `later` table may lack some of the run's visits, have further ones, or be long already.
    """
    data = table.data
    if not data.wide:
        return table
    new = _further_visits(table) if later else {}
    times = data.wide | new
    visits = _by_visit(table.frame.columns, times)
    if later and not visits and table.has(str(data.time)):
        return table
    for mark in (x for x in data.wide if x not in visits and not (later and visits)):
        raise InputError(f"data.wide: no column of {table.name} begins or ends with '{mark}'.")
    stubs = {fold(stub): stub for own in visits.values() for stub in own.values()}
    lasting = table.frame.drop(columns=[header for own in visits.values() for header in own])
    for header in (x for x in lasting.columns if fold(x) in {*stubs, fold(str(data.time))}):
        raise InputError(
            f"{table.name}: '{header}' would be two columns once it is long. Rename it."
        )
    parts = []
    for mark, own in visits.items():
        part = table.frame[list(own)].set_axis([stubs[fold(x)] for x in own.values()], axis=1)
        recorded = ~np.all([cells.words(table, header).missing for header in own], axis=0)
        time = {} if fold(str(data.time)) in stubs else {str(data.time): times[mark]}
        parts.append(pd.concat([lasting, part], axis=1).assign(**time)[recorded])
    notes = [f"The columns with '{mark}' are a further visit, at {x:g}." for mark, x in new.items()]
    return replace(table, frame=pd.concat(parts), notes=(*table.notes, *notes))


def _by_visit(headers: Iterable[str], marks: Iterable[str]) -> dict[str, dict[str, str]]:
    """Groups the headers by their visit's mark, each with what is left of it without the mark."""
    visits, marks = dict[str, dict[str, str]](), sorted(marks, key=len, reverse=True)
    for header in headers:
        for mark in marks:
            ends = f"^{re.escape(mark)}", f"{re.escape(mark)}$"
            cut = (re.subn(end, "", header, flags=re.I) for end in ends)
            if stub := next((rest.strip() for rest, found in cut if found), None):
                visits.setdefault(mark, {})[header] = stub
                break
    return visits


def _further_visits(table: Table) -> dict[str, float]:
    """The marks on a target's columns that differ from a declared one in their number alone."""
    wide, found = table.data.wide, dict[str, float]()
    declared = {mark.strip().casefold() for mark in wide}
    for target in map(re.escape, table.data.targets):
        ends = re.compile(f"(.+){target}|{target}(.+)", re.I)
        for mark in (x[1] or x[2] for x in map(ends.fullmatch, table.frame.columns) if x):
            alike = [x for x in wide if _shape(x) == _shape(mark)]
            if not alike or mark.strip().casefold() in declared:
                continue
            number = _number(mark)
            if number is None or any(_number(x) != wide[x] for x in alike):
                raise InputError(
                    f"{table.name}: the columns with '{mark}' look like a further visit. Give "
                    "its time, with the others', in --set data.wide; or remove them."
                )
            found[mark] = number
    return found


def _shape(mark: str) -> str:
    return re.sub(r"\d+", "0", fold(mark))


def _number(mark: str) -> float | None:
    numbers = re.findall(r"\d+", mark)
    return float(numbers[0]) if len(numbers) == 1 else None
