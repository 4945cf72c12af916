"""A purge takes all of the patient's rows and nobody else's, and retrains on the rest alone."""

import gzip

import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, contents, visits
from wardround import InputError
from wardround.results.model_file import load_ledger

TABLE = visits().assign(id=lambda t: t["id"].str[1:])


def stored(tmp_path, files, **sections):
    """A run on a store with these files, whose form `visits` has every column."""
    (store := tmp_path / "store").mkdir()
    for name, table in files.items():
        table.to_csv(store / name, index=False)
    keys = {"forms": {"visits": {"columns": ["age"]}}, "training": {"rounds": 2}} | sections
    return wardround.run(
        wardround.Study(data=COLUMNS | {"store": store}, **keys), tmp_path / "run"
    ).folder


def ids(path, column="id", **options):
    return {*pd.read_csv(path, dtype=str, **options)[column]}


@pytest.mark.parametrize(("gone", "kept"), [("7", "007"), ("007", "7")])
def test_ids_that_differ_in_their_zeros_are_two_patients(tmp_path, gone, kept):
    table = pd.concat([TABLE, TABLE[TABLE["id"] == "007"].assign(id="7", score=9)])
    folder = stored(tmp_path, {"visits.csv": table})
    wardround.predict(folder, table, out := tmp_path / "out.csv")
    examples = len(load_ledger(folder)) - (TABLE["id"] == "007").sum() + 1
    wardround.purge(folder, gone)
    wardround.purge(folder, gone, retrain=True)
    again = {*wardround.predict(folder, table)["patient"]}
    for left in ids(tmp_path / "store/visits.csv"), ids(out, "patient"), again:
        assert left & {gone, kept} == {kept}
    assert len(load_ledger(folder)) == examples


def test_an_id_without_its_zeros_is_not_guessed_at(tmp_path):
    folder = stored(tmp_path, {"visits.csv": TABLE})
    before = contents(folder, ["run.json", "checkpoint.safetensors"])
    with pytest.raises(InputError, match="there is '007'"):
        wardround.purge(folder, "7")
    with pytest.raises(InputError, match="Nothing in"):
        wardround.purge(folder, "nobody", site="Bern")
    assert "007" in ids(tmp_path / "store/visits.csv") and contents(folder, before) == before


def test_rows_without_a_site_are_not_guessed_at_where_the_id_repeats(tmp_path):
    table = TABLE.replace({"id": {"001": "000"}})
    notes = pd.DataFrame({"id": ["000", "002"], "note": "x"})
    folder, store = stored(tmp_path, {"visits.csv": table, "notes.csv": notes}), tmp_path / "store"
    before = contents(store, ["visits.csv", "notes.csv"])
    with pytest.raises(InputError, match=r"notes\.csv has the id '000' without a site"):
        wardround.purge(folder, "000", site="Bern")
    assert contents(store, before) == before
    wardround.purge(folder, "002")
    assert ids(store / "notes.csv") == {"000"}
    (store / "notes.csv").unlink()
    found = wardround.predict(folder, table, out := tmp_path / "out.csv")
    found.assign(site="").to_csv(out, index=False)
    with pytest.raises(InputError, match=r"out\.csv has the id '000' without a site"):
        wardround.purge(folder, "000", site="Bern")


def test_files_are_purged_however_they_were_saved(tmp_path):
    files = {"visits.csv": TABLE, "labs.CSV": TABLE, "old.csv.gz": TABLE}
    folder, store = stored(tmp_path, files), tmp_path / "store"
    found = wardround.predict(folder, TABLE, out := tmp_path / "out.csv")
    found = found.astype({"patient": int}).rename(columns=str.title)
    found.to_csv(out, index=False, sep=";", decimal=",", encoding="cp1252")
    TABLE.to_excel(store / "book.xlsx", index=False)
    with pytest.raises(InputError, match="cannot be rewritten"):
        wardround.purge(folder, "006")
    (store / "book.xlsx").unlink()
    wardround.purge(folder, "006")
    assert all(ids(store / name) == {*TABLE["id"]} - {"006"} for name in files)
    assert gzip.decompress((store / "old.csv.gz").read_bytes())
    assert ids(out, "Patient", sep=";") == {*map(str, range(90))} - {"6"}


def test_a_purged_patient_who_gave_no_example_stays_out(tmp_path):
    folder = stored(tmp_path, {"visits.csv": TABLE[(TABLE["id"] != "001") | (TABLE["week"] == 0)]})
    wardround.purge(folder, "001", site="Bern")
    assert "001" not in {*wardround.predict(folder, TABLE)["patient"]}
