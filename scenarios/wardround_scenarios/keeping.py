"""Puts rows into a study's store, and takes a patient's out."""

from pathlib import Path

import numpy as np
import pandas as pd

from wardround.errors import InputError, suggest
from wardround.study import Study
from wardround.text import word_key
from wardround_scenarios import cells, forms
from wardround_scenarios.reading import Table
from wardround_scenarios.records import in_common_terms, read_sources
from wardround_scenarios.stores import open_store

OUTPUT = "predictions"


def add_rows(study: Study, form: str, source: Path | pd.DataFrame) -> int:
    """Checks them against the form's schema first. Returns how many there were."""
    if not study.data.store:
        raise InputError("The study has no data.store. Name a folder, or a mongodb:// address.")
    if form == OUTPUT:
        rows = pd.DataFrame(source)  # type: ignore[arg-type]
    elif form in study.forms:
        table = read_sources([source], study.data, "The DataFrame", study.forms[form].named)
        table.column(study.data.patient or str(study.data.item), "data.patient")
        forms.validated(table, study.model_copy(update={"forms": {form: study.forms[form]}}))
        rows = in_common_terms(table)
    else:
        raise InputError(f"The study has no form '{form}'. {suggest(form, study.forms)}")
    with open_store(study.data.store) as store:
        if store and len(rows):
            if form != OUTPUT:
                plain = study.data.model_copy(update={"header": None, "sheet": None})
                sources, named = [*store.sources(form), rows], study.forms[form].named
                forms.require_joinable(
                    table, read_sources(sources, plain, f"The form '{form}'", named)
                )
            store.add(form, rows)
    return len(rows)


def remove_patient(study: Study, patient: str, site: str | None) -> int:
    """From every form, masked ones and predictions too. Returns how many rows went."""
    data = study.data

    def rows_of(
        table: Table, names: tuple[str | None, ...], word: str, exact: bool
    ) -> np.ndarray | None:
        for name in (name for name in names if name and table.has(name)):
            words = cells.words(table, table.column(name, ""), name=True, exact=exact)
            bare = word_key(word, exact).lstrip("0")
            return np.array([bool(key) and key.lstrip("0") == bare for key in words.keys])[
                words.codes
            ]
        return None

    def chosen(table: Table) -> np.ndarray:
        named = len(table.frame) and rows_of(
            table, (data.patient or data.item, "patient"), patient, True
        )
        if not isinstance(named, np.ndarray):
            return np.zeros(len(table.frame), bool)
        there = rows_of(table, (data.site, "site"), site, False) if site and data.site else None
        return named if there is None else named & there

    with open_store(data.store) as store:
        return store.remove(data, chosen) if store else 0
