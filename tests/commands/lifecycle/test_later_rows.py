"""Which rows, patients and sites of a later table are ones that the run has had."""

import numpy as np
import pandas as pd
import pytest

import wardround
from helpers import visits
from wardround import InputError
from wardround.runs.folder import RunFolder
from wardround.runs.folder.model_file import load_ledger

TABLE = visits()
SAME = {"task": {"predict": "same-visit"}}


def added(folder, table):
    """How many examples an update finds new."""
    before = len(load_ledger(RunFolder(folder)))
    wardround.update(folder, table)
    return len(load_ledger(RunFolder(folder))) - before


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


def test_predict_needs_the_site_where_ids_repeat(run):
    table = TABLE.assign(id=TABLE["id"].str[1:].astype(int) // 3)
    folder = run(table).folder
    with pytest.raises(InputError, match=r"needs the column 'clinic'.*at several sites"):
        wardround.predict(folder, table.drop(columns="clinic"))
    with pytest.raises(InputError, match=r"needs the column 'clinic'.*two rows"):
        wardround.predict(folder, table.assign(id=table["id"] + 100).drop(columns="clinic"))


def test_a_purged_patient_does_not_come_back_without_their_site(run):
    wardround.purge(folder := run(TABLE).folder, "p003")
    found = wardround.predict(folder, TABLE.drop(columns="clinic"))
    assert {*found["patient"]} == {*TABLE["id"]} - {"p003"}


@pytest.mark.parametrize("data", [{}, {"patient": None, "time": None}], ids=["ids", "no ids"])
def test_later_files_name_their_sites_but_not_by_being_renamed(run, tmp_path, data):
    def saved(name, rows):
        (path := tmp_path / name).parent.mkdir(exist_ok=True)
        rows.drop(columns="clinic").to_csv(path, index=False)
        return path

    sites = dict(list(TABLE.groupby("clinic")))
    saved("old/Bern.csv", sites["Bern"][:60])
    saved("old/Cork.csv", sites["Cork"])
    folder = run(tmp_path / "old/*.csv", data | {"site": None}).folder
    saved("renamed/Bern 2025.csv", sites["Åbo"])
    for table in tmp_path / "renamed/*.csv", saved("export.csv", sites["Bern"]):
        with pytest.raises(InputError, match="looks like the site 'Bern'"):
            wardround.update(folder, table)
    assert {*wardround.predict(folder, tmp_path / "export.csv")["site"]} == {""}
    assert added(folder, saved("Bern.csv", sites["Bern"])) <= len(sites["Bern"]) - 60
    assert "New sites: Åbo." in wardround.update(folder, saved("Åbo.csv", sites["Åbo"])).notes
