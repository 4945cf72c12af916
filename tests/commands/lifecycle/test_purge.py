"""A purge takes all of the patient's rows and nobody else's, and retrains on the rest alone."""

import gzip
from types import SimpleNamespace

import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, contents, graded_items, judgments, visits, weights, write_study
from wardround import InputError
from wardround.data.ledger import person_key
from wardround.runs.folder import RunFolder
from wardround.runs.folder.model_file import load_ledger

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
    examples = len(load_ledger(RunFolder(folder))) - (TABLE["id"] == "007").sum() + 1
    wardround.purge(folder, gone)
    wardround.purge(folder, gone, retrain=True)
    again = {*wardround.predict(folder, table)["patient"]}
    for left in ids(tmp_path / "store/visits.csv"), ids(out, "patient"), again:
        assert left & {gone, kept} == {kept}
    assert len(load_ledger(RunFolder(folder))) == examples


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


def trained(folder, table):
    """The id of a training patient of the last stage."""
    last = load_ledger(RunFolder(folder)).query("stage == stage.max() and split == 0")
    people = table[["clinic", "id"]].drop_duplicates().to_numpy()
    return next(x for site, x in people if person_key(site.lower(), x) in {*last["person"]})


def assert_same_weights(*folders):
    ours, theirs = (weights(SimpleNamespace(folder=folder)) for folder in folders)
    assert all(ours[name] == pytest.approx(value, abs=1e-6) for name, value in theirs.items())


@pytest.mark.parametrize("predict", ["next-visit", "same-visit"])
def test_retraining_gives_each_version_its_own_rows_of_a_table_that_has_grown(tmp_path, predict):
    early = (TABLE["week"] < 9) & (TABLE["id"] < "060") & (TABLE["clinic"] != "Cork")
    keys = {"task": {"predict": predict}, "training": {"rounds": 2}, "stream": {"stages": 2}}

    def grown(name, gone):
        (home := tmp_path / name).mkdir()
        rest = TABLE["id"] != gone
        wardround.run(write_study(home, TABLE[early & rest], **keys), home / "run")
        gone = gone or trained(home / "run", TABLE)
        TABLE[rest & (TABLE["id"] < "080")].to_csv(home / "visits.csv", index=False)
        wardround.update(home / "run", home / "visits.csv")
        TABLE.to_csv(home / "visits.csv", index=False)
        return home / "run", gone

    folder, gone = grown("with", None)
    TABLE[TABLE["week"] != 4].to_csv(folder.parent / "visits.csv", index=False)
    with pytest.raises(InputError, match=r"purged, but.*no longer has \d+ of its examples"):
        wardround.purge(folder, gone, retrain=True)
    TABLE.to_csv(folder.parent / "visits.csv", index=False)
    assert wardround.purge(folder, gone, retrain=True).retrained
    without = grown("without", gone)[0]
    for version in "versions/2", "versions/3", ".":
        assert_same_weights(folder / version, without / version)
        assert load_ledger(RunFolder(folder / version)).equals(
            load_ledger(RunFolder(without / version))
        )


def test_retraining_drops_an_update_that_had_nobody_else(tmp_path):
    table = TABLE.assign(split="train")
    keys = {"training": {"rounds": 2}, "split": {"validation": 0}, "stream": {"stages": 2}}
    folders = []
    for name, batches in ("with", ["001", "002"]), ("without", ["002"]):
        (home := tmp_path / name).mkdir()
        study = write_study(home, table[table["id"] > "002"], {"split": "split"}, **keys)
        folders.append(wardround.run(study, home / "run").folder)
        for patient in batches:
            table[table["id"] == patient].to_csv(home / f"{patient}.csv", index=False)
            wardround.update(home / "run", home / f"{patient}.csv")
    assert wardround.purge(folders[0], "001", retrain=True).retrained
    assert sorted(x.name for x in (folders[0] / "versions").iterdir()) == ["2", "3"]
    assert_same_weights(*folders)


def test_retraining_leaves_out_the_labels_of_the_patients_items(tmp_path):
    items = graded_items(120)
    judgments(items).to_csv(tmp_path / "pairs.csv", index=False)
    data = {"patient": None, "time": None, "item": "item", "features": ["x*"], "split": "split"}
    data |= {"targets": ["grade"], "kind": "grade", "comparisons": "pairs.csv"}
    study = write_study(tmp_path, items, data, training={"rounds": 1})
    folder = wardround.run(study, tmp_path / "run").folder
    gone = items.query("split == 'train'")["item"].iloc[0]
    assert wardround.purge(folder, gone, retrain=True).retrained
    assert gone not in ids(folder / "rankings.csv", "item")


def test_a_form_that_is_joined_by_item_loses_the_patients_rows_too(tmp_path):
    table = visits().assign(scan=lambda rows: "s" + rows.index.astype(str))
    (tmp_path / "store").mkdir()
    table[["scan", "lab"]].to_csv(form := tmp_path / "store" / "labs.csv", index=False)
    data = {"item": "scan", "store": "store", "features": ["age"]}
    study = write_study(
        tmp_path,
        table.drop(columns="lab"),
        data,
        forms={"labs": {"columns": ["lab"]}},
        training={"rounds": 1},
    )
    wardround.purge(wardround.run(study, tmp_path / "run").folder, "p004")
    assert list(pd.read_csv(form)["scan"]) == list(table.query("id != 'p004'")["scan"])
