"""Joins forms to visits, and holds their values to their schemas."""

import itertools
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.study import Study
from wardround.study.form_keys import Entry
from wardround.text import fold, word_key
from wardround_scenarios.tables import cells
from wardround_scenarios.tables.reading import Table

KEYS = ("site", "patient", "series", "time", "item")


def joined(table: Table | None, forms: Mapping[str, Table], study: Study) -> tuple[Table, Study]:
    """Joins each form's columns to the table's visits or, without a table, to all forms' visits."""
    table, filled, notes = table or _visits(forms, study), dict(study.forms), []
    keyed = {fold(getattr(study.data, key) or "") for key in KEYS}
    roles = {fold(x or "") for x in (*study.data.targets, study.data.split, study.stream.batch)}
    for name, form in forms.items():
        keys = [key for key in KEYS if _has(form, key) and _has(table, key)]
        if not {"patient", "item"} & {*keys}:
            raise InputError(f"{form.name} needs the column of data.patient, to be joined.")
        if "site" not in keys and _has(table, "site") and "item" not in keys:
            _require_unique_patients(table, form)
        form = replace(form, frame=form.frame[~form.frame.astype(str).duplicated()])
        apart = _told_apart([table])
        ours, theirs = _keys(table, keys, apart), _keys(form, keys, apart)
        problem = "an earlier row is for the same visit, with other values. Keep one."
        form.refuse(theirs.duplicated(), _header(form, keys[-1]), problem)
        rows = theirs.get_indexer(ours)
        if unused := len(theirs) - len(np.unique(rows[rows >= 0])):
            notes.append(f"Rows of the form '{name}' that match no visit: {unused:,}.")
        own = form.frame[[x for x in form.frame.columns if x and fold(x) not in keyed]]
        if not study.forms[name].pictures and not study.forms[name].named:
            columns = [x for x in own.columns if fold(x) not in roles]
            filled[name] = study.forms[name].changed(columns=columns)
        for header in filter(table.has, own.columns) if not study.forms[name].pictures else ():
            raise InputError(f"'{header}' is on the form '{name}' and elsewhere too. Rename one.")
        own = own[[header for header in own.columns if not table.has(header)]]
        added = with_decimal(own, form.decimal, table.decimal).reset_index(drop=True).reindex(rows)
        whole = pd.concat([table.frame, added.set_axis(table.frame.index)], axis=1)
        table = replace(table, frame=whole)
    fields = {k: x for form in filled.values() if not form.masked for k, x in form.fields.items()}
    bounds = {name: field.bounds for name, field in fields.items() if field.bounds}
    words = [name for name, field in fields.items() if field.type == "category"]
    words = [*dict.fromkeys(study.data.categorical + words)]
    data = study.data.changed(bounds=bounds | study.data.bounds, categorical=words)
    study = study.changed(forms=filled, data=data)
    return replace(table, data=study.data, notes=(*table.notes, *notes)), study


def validated(table: Table, study: Study) -> Table:
    """Refuses or blanks the values that break a schema, and marks the rows to drop."""
    frame, notes, dropped = table.frame.copy(deep=False), [], np.zeros(len(table.frame), bool)
    for name, form in ((n, form) for n, form in study.forms.items() if not form.masked):
        for field, schema in form.fields.items():
            if not table.has(field):  # It may join in a later update.
                frame[field] = np.nan
                notes.append(f"The form '{name}' has no values of '{field}' yet.")
                continue
            wrong, wish = _breaches(table, column := table.column(field, f"forms.{name}"), schema)
            if wrong.any() and form.invalid == "refuse":
                row = int(wrong.argmax())
                fix = f"Correct it, or set forms.{name}.invalid."
                problem = f"'{frame[column].iloc[row]}' should be {wish}. {fix}"
                raise table.fault(row, column, problem)
            if wrong.any():
                frame[column] = frame[column].mask(wrong)
                why = f"taken as missing, for not being {wish}"
                notes.append(f"Values of '{field}' {why}: {wrong.sum():,}.")
        if form.missing == "drop":
            blanked = replace(table, frame=frame)
            columns = cells.expand(blanked, form.named, f"forms.{name}", set())
            lacking = np.any([cells.words(blanked, column).missing for column in columns], axis=0)
            if lacking.any():
                notes.append(f"Rows left out for a gap in the form '{name}': {lacking.sum():,}.")
            dropped |= lacking
    return replace(table, frame=frame, notes=(*table.notes, *notes), dropped=dropped)


def require_joinable(new: Table, whole: Table) -> None:
    """Refuses `new` rows that a store could not join. `whole` is the form's rows, then the new."""
    keys, start = [key for key in KEYS if _has(whole, key)], len(whole.frame) - len(new.frame)
    old = replace(whole, frame=whole.frame[:start])
    for key in keys:
        new.refuse(_empty(new, key), column := _header(new, key), cells.EMPTY)
        if start and _empty(old, key).all():
            raise InputError(f"{new.name} has '{column}', which the form's rows lack. Remove it.")
    distinct = np.flatnonzero(~whole.frame.astype(str).duplicated())
    apart = _told_apart([new, old] if start else [new])
    twice = distinct[_keys(whole, keys, apart)[distinct].duplicated()] - start
    for row in twice[twice >= 0]:
        problem = "the form or an earlier row has this visit, with other values. Keep one."
        raise new.fault(int(row), _header(new, keys[-1]), problem)


def _empty(table: Table, key: str) -> np.ndarray:
    return cells.words(table, _header(table, key), name=key != "time").missing


def _breaches(table: Table, column: str, schema: Entry) -> tuple[np.ndarray, str]:
    if schema.type == "category":
        words, allowed = cells.words(table, column), [*map(str, schema.categories or ())]
        known = np.isin(words.keys, ["", *map(word_key, allowed)]) | (not allowed)
        return ~known[words.codes], f"one of {', '.join(allowed)}"
    values, unreadable = cells.parsed(table, column)
    low, high = schema.bounds or (-np.inf, np.inf)
    wrong = unreadable | (values < low) | (values > high)
    wrong |= (values % 1 > 0) & (schema.type == "integer")
    wish = "a whole number" if schema.type == "integer" else "a number"
    return wrong, wish + f" from {low:g} to {high:g}" * bool(schema.bounds)


def _has(table: Table, key: str) -> bool:
    return bool((name := getattr(table.data, key)) and table.has(name))


def _header(table: Table, key: str) -> str:
    return table.column(getattr(table.data, key), f"data.{key}")


def _told_apart(tables: Iterable[Table]) -> set[str]:
    """The ids, less their leading zeros, that one table has in two spellings: two patients."""
    found = set()
    for table, key in itertools.product(tables, ("patient", "item")):
        if _has(table, key):
            words = cells.words(table, _header(table, key), name=True, exact=True)
            counts = Counter(word.lstrip("0") for word in words.keys)
            found |= {bare for bare, count in counts.items() if count > 1}
    return found


def _keys(table: Table, keys: list[str], apart: Container[str] = ()) -> pd.MultiIndex:
    """Builds each row's key for a join. Leading zeros count only in the ids that are `apart`."""
    columns: list[Any] = []
    for key in keys:
        if key == "time":
            columns.append(cells.times(table, _header(table, key))[0].round(6))
        else:
            exact = key in ("patient", "item")
            words = cells.words(table, _header(table, key), name=True, exact=exact)
            bare = [x if x.lstrip("0") in apart else x.lstrip("0") for x in words.keys]
            columns.append(words.of_rows(bare, object))
    return pd.MultiIndex.from_arrays(columns)


def _require_unique_patients(table: Table, form: Table) -> None:
    people = _keys(table, ["site", "patient"], _told_apart([table])).unique()
    if people.get_level_values(1).has_duplicates:
        raise InputError(
            f"{form.name} needs the column of data.site, since ids repeat across sites."
        )


def with_decimal(frame: pd.DataFrame, old: str, new: str) -> pd.DataFrame:
    """Changes the decimal mark of numbers that are still text."""
    number = rf"^(\s*[-+]?\d*)[{old}](\d+\s*)$"
    return frame if old == new else frame.replace(number, rf"\1{new}\2", regex=True)


def _visits(forms: Mapping[str, Table], study: Study) -> Table:
    """Builds a table of visits from the forms that have the most keys to identify a visit."""
    if not forms:
        raise InputError(
            "data.store has none of the study's [forms]. Name them, or add their rows."
        )
    keys = max(([key for key in KEYS if _has(form, key)] for form in forms.values()), key=len)
    names, frames, seen = [getattr(study.data, key) for key in keys], [], []
    apart = _told_apart(forms.values())
    for form in (form for form in forms.values() if all(_has(form, key) for key in keys)):
        frames.append(form.frame[[_header(form, key) for key in keys]].set_axis(names, axis=1))
        if "time" in keys:
            times, dated = cells.times(form, _header(form, "time"))
            frames[-1][study.data.time] = cells.moments(times) if dated else times
        seen.append(_keys(form, keys, apart))
    frame = pd.concat(frames)[~seen[0].append(seen[1:]).duplicated()]
    return Table(frame.set_axis(range(1, len(frame) + 1)), "The store's visits", study.data)
