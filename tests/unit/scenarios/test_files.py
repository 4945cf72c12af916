"""A clinic's files as they come."""

import gzip

import numpy as np
import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, SHARED, needs_shared, visits
from wardround import InputError

TABLE = visits().assign(id=lambda t: t["id"].str[1:])


def checked(table, data=None, **sections):
    return wardround.check(
        wardround.Study(data=COLUMNS | {"table": table} | (data or {}), **sections)
    )


def workbook(table, path):
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Read me": ["An export"]}).to_excel(book, sheet_name="Notes")
        table.rename(columns=str.upper).to_excel(
            book, sheet_name="Visits", index=False, startrow=3, na_rep="n/a"
        )
        book.sheets["Visits"]["A1"] = "Visits to the clinic"


def by_site(table, path):
    for (site, rows), marks in zip(table.groupby("clinic"), (",.", ";,", "\t."), strict=True):
        rows = rows.drop(columns="clinic").rename(columns=str.upper if marks == ";," else str)
        rows.to_csv(
            path.with_name(f"{site}.csv"), index=False, sep=marks[0], decimal=marks[1], na_rep="-"
        )


SAVINGS = {
    "visits.xlsx": workbook,
    "visits.parquet": lambda table, path: table.set_index("id").to_parquet(path),
    "visits.csv.gz": lambda table, path: path.write_bytes(
        gzip.compress(table.to_csv(index=False).encode())
    ),
    "*.csv": by_site,
}


@pytest.mark.parametrize("name", SAVINGS)
def test_every_format_gives_the_same_examples(tmp_path, name):
    SAVINGS[name](TABLE, tmp_path / name)
    found, clean = checked(tmp_path / name), checked(TABLE)
    assert found.fingerprint == clean.fingerprint and found.index["patient"].equals(
        clean.index["patient"]
    )


def test_a_fault_names_its_file_and_row(tmp_path):
    by_site(
        TABLE.astype({"lab": object}).assign(lab=lambda t: t["lab"].mask(t["id"] == "001", "high")),
        tmp_path / "x",
    )
    with pytest.raises(InputError, match=r"row 2 of Bern\.csv, column 'lab': 'high'"):
        checked(tmp_path / "*.csv")


@pytest.mark.parametrize("pattern", ["{column}_v{visit}", "v{visit}_{column}"])
def test_a_wide_table_gives_the_examples_of_the_long_one(pattern):
    long = TABLE.assign(week=TABLE.groupby("id").cumcount())
    wide = long.pivot(index=["id", "clinic", "age", "arm"], columns="week", values=["lab", "score"])
    wide.columns = [pattern.format(column=column, visit=visit) for column, visit in wide.columns]
    marks = {pattern.format(column="", visit=visit): visit for visit in range(5)}
    assert checked(wide, {"wide": marks}).fingerprint == checked(long).fingerprint


@needs_shared
def test_the_real_wide_trial_gives_the_bundled_long_extracts_targets():
    data = {"table": SHARED / "data/opt_periodontal/opt.csv", "patient": "PID", "site": "Clinic"}
    study = wardround.Study(
        data=data | {"wide": {"BL.": 0, "V3.": 3, "V5.": 5}, "targets": ["PD.avg"]}
    )
    wide, long = (
        [x.targets for s in wardround.check(y).sites for x in s.streams["train"]]
        for y in (study, "opt")
    )
    assert np.sort(np.concatenate(wide), 0) == pytest.approx(np.sort(np.concatenate(long), 0))


def test_a_table_past_the_limits_is_refused_at_once(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(9 * 2**30)
    with pytest.raises(InputError, match="over the limit of 8 GiB"):
        checked(tmp_path / "huge.csv")


def test_check_shows_gaps_and_columns_that_tell_the_future(tmp_path):
    table = visits(400)
    each = table.groupby("id")
    table = table.assign(
        a=each["week"].transform("max"),
        b=each["score"].transform("last"),
        c=each["score"].shift(-1),
    )
    table["lab"] = table["lab"].mask(table["clinic"] == "Cork")
    found = checked(table, {"features": ["arm", "lab", "a", "b", "c"]}).findings
    assert found.suspects.keys() == {"a", "b", "c"} and "when the visits end" in found.suspects["a"]
    assert found.gaps.iloc[0].tolist() == ["lab", table["lab"].isna().mean(), "Cork"]


def test_an_empty_row_in_a_workbook_leaves_ids_whole(tmp_path):
    table = TABLE.assign(id=TABLE["id"].astype(int) + 100).astype(object)
    table.reindex([0, 1, -1, *table.index[2:]]).to_excel(tmp_path / "visits.xlsx", index=False)
    assert "105" in {*checked(tmp_path / "visits.xlsx").index["patient"]}
