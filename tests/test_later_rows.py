"""Which rows, patients and sites of a later table are ones that the run has had."""

import numpy as np
import pandas as pd
import pytest

import wardround
from helpers import visits
from wardround import InputError
from wardround.results.model_file import load_ledger

TABLE = visits()
SAME = {"task": {"predict": "same-visit"}}


def added(folder, table):
    """How many examples an update finds new."""
    before = len(load_ledger(folder))
    wardround.update(folder, table)
    return len(load_ledger(folder)) - before


@pytest.mark.parametrize("data", [{}, {"time": None}], ids=["timed", "one row each"])
def test_a_corrected_value_does_not_make_an_old_row_new(run, data):
    table = TABLE.drop_duplicates("id") if data else TABLE
    folder = run(table[table["id"] < "p080"], data, **SAME).folder
    corrected = table.assign(lab=table["lab"].round(1), score=table["score"].round())
    assert added(folder, corrected) == (table["id"] >= "p080").sum()


def test_a_further_row_of_a_visit_is_new_even_if_it_is_alike(run):
    folder = run(TABLE, **SAME).folder
    assert added(folder, pd.concat([TABLE, TABLE[:9], TABLE[9:20].assign(lab=0)])) == 20


def test_rows_without_an_id_that_are_alike_are_counted(run):
    table = TABLE.assign(age=TABLE["age"] // 20)
    data = {"patient": None, "time": None, "features": ["age", "arm"]}
    first = run(table[:200], data | {"targets": ["state"], "kind": "class"})
    tested = first.predictions[["patient", "observed"]]
    with pytest.raises(InputError, match="other patients who are alike"):
        wardround.update(first.folder, table[200:])
    assert added(first.folder, table) == len(table) - 200
    after = pd.read_csv(first.folder / "predictions.csv")
    assert len(tested.merge(after)) == len(tested) and after["patient"].is_unique


def test_rows_without_an_id_are_new_if_their_target_differs(run):
    data = {"patient": None, "time": None, "features": ["arm"]}
    table = TABLE.assign(score=TABLE["score"] + np.arange(len(TABLE)) / 1e5)
    table = table.drop_duplicates("score")
    assert added(run(table[:200], data).folder, table[200:]) == len(table) - 200


def test_leading_zeros_count_only_where_they_tell_patients_apart(run):
    table = TABLE.assign(id=TABLE["id"].str[1:])
    twin = table[table["id"] == "007"].assign(id="7")
    folder = run(pd.concat([table, twin[:2]])).folder
    assert added(folder, twin) == len(twin) - 2 > 0
    with pytest.raises(InputError, match="already"):
        wardround.update(folder, table[table["id"] != "007"].astype({"id": int}))
