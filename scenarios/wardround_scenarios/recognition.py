"""Finds, in a table that is read after a run, the examples that the run's ledger has."""

from dataclasses import replace

import numpy as np
import pandas as pd

from wardround import seeds
from wardround.errors import InputError
from wardround.study import Study
from wardround_scenarios.cohort import Cohort
from wardround_scenarios.histories import Pairs


def example_keys(cohort: Cohort, pairs: Pairs) -> np.ndarray:
    """A hash that is the same whenever the same example comes, in whatever table."""
    keys = cohort.visits["key"].to_numpy()[pairs.outcome]
    if pairs.horizon is None:
        return keys
    origins = seeds.mix(keys, cohort.visits["key"].to_numpy()[pairs.origin])
    return seeds.mix(origins, pairs.horizon.view(np.uint64))


def recognised(cohort: Cohort, study: Study, ledger: pd.DataFrame, name: str) -> Cohort:
    """With the ledger's keys for the rows that it has, even where they were saved otherwise."""
    data, before = study.data, ledger.drop_duplicates("example")
    cohort = _respelled(cohort, before)
    if study.task.forecasts:
        return cohort
    rows = cohort.visits[~np.isnan(cohort.targets.values).all(axis=1) | bool(cohort.given)]
    if data.patient or data.item:
        named = data.time or data.item or before["visit"].is_unique
        return _corrected(cohort, rows, before) if named else cohort
    shared = pd.concat([x.loc[x["visit"].duplicated(), "visit"] for x in (rows, before)])
    alike = rows["key"].isin(before["example"]) & rows["visit"].isin(shared)
    if alike.any() and not before["example"].isin(rows["key"]).all():
        raise InputError(
            f"{name} has {alike.sum():,} rows with values that the run has had already. Without "
            "data.patient or data.item they may be old, or other patients who are alike. Give "
            "all the earlier rows along with the new, so that they can be counted."
        )
    return _renamed(_corrected(cohort, rows, before) if shared.empty else cohort, before)


def _respelled(cohort: Cohort, before: pd.DataFrame) -> Cohort:
    """7 is the run's 007, unless the table or the run has both."""
    people = cohort.people
    once = before.drop_duplicates(["person", "zeros"]).drop_duplicates("person", keep=False)
    found = pd.Index(once["person"]).get_indexer(pd.Index(people["key"]))
    same, own = (found >= 0) & ~people["key"].duplicated(keep=False), people["zeros"].to_numpy()
    zeros = np.where(same, np.append(once["zeros"], 0).astype(np.uint64)[found], own)
    change = (zeros ^ own)[cohort.visits["person"]]
    keys = {name: cohort.visits[name] ^ change for name in ("visit", "key")}
    return replace(cohort, people=people.assign(zeros=zeros), visits=cohort.visits.assign(**keys))


def _corrected(cohort: Cohort, rows: pd.DataFrame, before: pd.DataFrame) -> Cohort:
    """A visit that has as many rows as it had has no new one, whatever their values are now."""
    now, then = (rows["visit"].map(x["visit"].value_counts()) for x in (rows, before))
    ours = rows.loc[(now == then) & ~rows["key"].isin(before["example"]), ["visit"]]
    if ours.empty:
        return cohort
    theirs = before.loc[~before["example"].isin(rows["key"]), ["visit", "example"]]
    ours, theirs = (x.assign(place=x.groupby("visit").cumcount()) for x in (ours, theirs))
    pairs = ours.reset_index(names="row").merge(theirs)
    keys = cohort.visits["key"].to_numpy(copy=True)
    keys[pairs["row"]] = pairs["example"]
    note = f"Old rows whose values have changed since: {len(pairs):,}."
    return replace(cohort, visits=cohort.visits.assign(key=keys), notes=[*cohort.notes, note])


def _renamed(cohort: Cohort, before: pd.DataFrame) -> Cohort:
    """Rows that are alike are numbered afresh in each table, and must not swap their splits."""
    examples, keys = cohort.visits["key"].to_numpy(), cohort.people["key"].to_numpy()
    found = pd.Index(before["example"]).get_indexer(pd.Index(examples))
    keys = np.where(np.isin(keys, before["person"]), examples, keys)
    keys = np.where(found < 0, keys, before["person"].to_numpy()[found])
    people = cohort.people.assign(key=keys, id=[f"row-{key:016x}" for key in keys])
    return replace(cohort, people=people)
