"""Puts rows into a study's store, and takes a patient's out."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from wardround.data.ledger import Subject
from wardround.errors import InputError, suggest
from wardround.study import Study
from wardround.text import live
from wardround_scenarios.tables import cells, forms
from wardround_scenarios.tables.reading import Table, matching
from wardround_scenarios.tables.records import in_common_terms, read_sources
from wardround_scenarios.tables.stores import file_parts, open_store

OUTPUT = "predictions"


def add_rows(study: Study, form: str, source: Path | pd.DataFrame) -> int:
    """Checks rows against a form's schema, adds them to the store, and returns their number."""
    if not study.data.store:
        raise InputError("The study has no data.store. Name a folder, or a mongodb:// address.")
    if form == OUTPUT:
        rows = pd.DataFrame(source)  # type: ignore[arg-type]
    elif form in study.forms:
        table = read_sources([source], study.data, "The DataFrame", study.forms[form].named)
        table.column(study.data.patient or str(study.data.item), "data.patient")
        forms.validated(table, study.changed(forms={form: study.forms[form]}))
        rows = in_common_terms(table)
    else:
        raise InputError(f"The study has no form '{form}'. {suggest(form, study.forms)}")
    with open_store(study.data.store) as store:
        if store and len(rows):
            if form != OUTPUT:
                sources, named = [*store.sources(form), rows], study.forms[form].named
                plain, name = study.data.for_other_files(), f"The form '{form}'"
                forms.require_joinable(table, read_sources(sources, plain, name, named))
            store.add(form, rows)
    return len(rows)


def remove_patient(study: Study, subject: Subject, files: Sequence[Path]) -> tuple[int, bool]:
    """Removes a patient from these files and all forms (masked ones, predictions), or from none.

    Returns how many rows went, and whether another patient's id differs in its zeros alone.
    """
    with open_store(study.data.store) as store:
        found, by_item = {}, []
        for part in chain(store.parts(study.data) if store else (), file_parts(files, study.data)):
            if len(rows := _namesakes(part.table, subject)):
                found[part.table.name] = part, rows
            elif study.data.patient and not part.table.has(study.data.patient):
                by_item.append(part)
        others = (~rows["there"] & ~rows["unsited"] for _, rows in found.values())
        elsewhere = subject.elsewhere or any(rows.any() for rows in others)
        theirs = [(x, rows[rows["there"] | rows["unsited"]]) for x, rows in found.values()]
        exact = _told_apart(subject, [rows for _, rows in theirs])
        theirs = [(x, rows[rows["exact"] | (not exact)]) for x, rows in theirs]
        if by_item and study.data.item:
            items = _items(study, subject, exact, [(x.table, rows) for x, rows in theirs])
            theirs += [(x, _rows_of(x.table, items)) for x in by_item]
        theirs = [(x, rows) for x, rows in theirs if len(rows)]
        for part, rows in theirs:
            if elsewhere and rows["unsited"].any():
                raise InputError(
                    f"{part.table.name} has the id '{subject.id}' without a site, and several "
                    "sites have that id. Give those rows their site, or delete the patient's."
                )
            if not part.drop:
                raise InputError(
                    f"{part.table.name} cannot be rewritten without loss. Replace it with CSV."
                )
        for part, rows in theirs:
            assert part.drop
            part.drop(np.isin(np.arange(len(part.table.frame)), rows.index))
    return sum(len(rows) for _, rows in theirs), exact


def _namesakes(table: Table, subject: Subject) -> pd.DataFrame:
    """Finds the rows, by position, that have the patient's id at any site and with any zeros."""
    data = table.data
    ids = _words(table, (data.patient or data.item, "patient"), exact=True)
    if not ids:
        return pd.DataFrame()
    rows = np.flatnonzero(ids.of_rows(subject.has_id(x, False) for x in ids.keys))
    sites = _words(table, (data.site, "site"), exact=False)
    words = [ids.keys[code] for code in ids.codes[rows]]
    places = [live(sites.keys[x]) for x in sites.codes[rows]] if sites else [""] * len(rows)
    columns = {
        "id": words,
        "exact": [subject.has_id(word, True) for word in words],
        "there": [subject.is_at(site) for site in places],
        "unsited": [bool(subject.site) and not site for site in places],
    }
    return pd.DataFrame(columns, rows)


def _items(
    study: Study, subject: Subject, exact: bool, found: list[tuple[Table, pd.DataFrame]]
) -> set[str]:
    """Finds the patient's items, by which a form without the patient's column is joined."""
    if isinstance(path := study.data.table, Path):
        table = read_sources(matching(path) or [path], study.data, "", [], not path.exists())
        if len(rows := _namesakes(table, subject)):
            found.append((table, rows[rows["there"] & (rows["exact"] | (not exact))]))
    return {
        items.keys[code]
        for table, rows in found
        if (items := _words(table, [study.data.item], exact=True))
        for code in items.codes[rows.index]
    }


def _rows_of(table: Table, items: set[str]) -> pd.DataFrame:
    own = _words(table, [table.data.item], exact=True)
    rows = np.flatnonzero(np.isin(own.keys, list(items))[own.codes] if own else [])
    return pd.DataFrame({"unsited": False}, pd.Index(rows))


def _words(table: Table, names: Sequence[str | None], exact: bool) -> cells.Words | None:
    for name in (name for name in names if name and table.has(name) and len(table.frame)):
        return cells.words(table, table.column(name, ""), name=True, exact=exact)
    return None


def _told_apart(subject: Subject, tables: Sequence[pd.DataFrame]) -> bool:
    """Whether 7 and 007 are two patients. If not, the id must be given as the run has it."""
    if len(subject.zeros) > 1 or any(rows["id"].nunique() > 1 for rows in tables):
        return True
    spellings = ["0" * zeros + subject.id.lstrip("0") for zeros in subject.zeros]
    spellings = spellings or [word for rows in tables for word in rows["id"]]
    if spellings and not any(subject.has_id(word, True) for word in spellings):
        raise InputError(
            f"There is no patient '{subject.id}', but there is '{spellings[0]}'. If they are "
            "meant, give the id so."
        )
    return False
