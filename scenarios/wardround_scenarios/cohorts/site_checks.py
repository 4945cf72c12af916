"""Checks that a later table leaves no doubt about which site each patient is at."""

import re
from dataclasses import replace

import numpy as np

from wardround import seeds
from wardround.data.ledger import EarlierRun, at_each_site, purged_among
from wardround.errors import InputError
from wardround.study import Study
from wardround.text import word_key
from wardround_scenarios.cohorts.cohort import Cohort
from wardround_scenarios.tables import cells
from wardround_scenarios.tables.reading import Table


def without_file_name(table: Table, past: EarlierRun) -> Table:
    """Drops the site taken from a lone file's name, for predictions, unless the run knows it."""
    sites = [word_key(site) for site in table.file_sites]
    if len(sites) != 1 or sites[0] in past.sites.values() or not table.data.table.exists():
        return table
    return replace(table, frame=table.frame.drop(columns=table.data.site), file_sites=())


def require_distinct_ids(table: Table, study: Study, past: EarlierRun) -> None:
    """Refuses a table without the site column if the run has one of its ids at several sites."""
    if not (column := study.data.patient or study.data.item):
        return
    ids = cells.ids(table, column, "data.patient")
    people = past.ledger["person"].unique()
    sites = np.zeros(len(ids.keys), np.int64)
    for keys in at_each_site(past.sites.values(), ids.keys):
        sites += np.isin(keys, people) | purged_among(keys, ids.keys, study.data.purged)
    if sites.max() > 1:
        shared = ids.spellings[sites.argmax()]
        raise _needs_site(table, study, f"the run has the id '{shared}' at several sites")


def require_distinct_visits(table: Table, study: Study, cohort: Cohort) -> None:
    """Refuses two rows of one id and time with no site column: they may be two sites' patients."""
    rows = np.bincount(cohort.of_row[cohort.of_row >= 0])
    if rows.max() > 1:
        patient = cohort.people["id"].iloc[cohort.visits["person"].iloc[rows.argmax()]]
        raise _needs_site(table, study, f"the id '{patient}' has two rows of one time")


def _needs_site(table: Table, study: Study, why: str) -> InputError:
    return InputError(
        f"{table.name} needs the column '{study.data.site}' (data.site), since {why}."
    )


def require_same_names(table: Table, cohort: Cohort, past: EarlierRun) -> None:
    """Refuses a file that looks like an old site renamed, which would make its patients new."""
    for name in table.file_sites:
        if (key := word_key(name)) in past.sites.values():
            continue
        if old := _like_in_name(key, past) or _like_in_patients(key, table, cohort, past):
            raise InputError(
                f"The file name '{name}' would make a new site, but the file looks like the site "
                f"'{old}'. Name it so; or give it a column '{table.data.site}' with its site."
            )


def _like_in_name(key: str, past: EarlierRun) -> str | None:
    def words(text: str) -> set[str]:
        return {*re.findall(r"[^\W\d_]+|\d+", re.sub(r"(19|20)\d\d[-_.\d]*", " ", text))}

    own = words(key)
    return next((x for x, old in past.sites.items() if set() < words(old) <= own), None)


def _like_in_patients(key: str, table: Table, cohort: Cohort, past: EarlierRun) -> str | None:
    if not cohort.sites or key not in cohort.sites.keys:
        return None
    there, sites = cohort.people["site"] == cohort.sites.keys.index(key), past.sites.values()
    if table.data.patient or table.data.item:
        ids = [word_key(x, exact=True) for x in cohort.people.loc[there, "id"]]
        people = past.ledger["person"].unique()
        counts = [
            (np.isin(keys, people) | purged_among(keys, ids, table.data.purged)).sum()
            for keys in at_each_site(sites, ids)
        ]
    else:
        values = cohort.visits["visit"].to_numpy()[there] ^ seeds.keys([key])
        counts = [np.isin(values ^ seeds.keys([x]), past.ledger["visit"]).sum() for x in sites]
        # Different patients may have the same values, but not most of a site's.
        sizes = np.bincount(past.ledger["site"], minlength=len(sites)).clip(max=len(values))
        counts = [n * (2 * n > size) for n, size in zip(counts, sizes, strict=True)]
    return list(past.sites)[np.argmax(counts)] if any(counts) else None
