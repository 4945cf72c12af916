"""A file as people really save it gives the clean file's examples, or a message with the cause."""

import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, visits
from wardround import InputError

TABLE = visits(40)
CLEAN = TABLE.to_csv(index=False)
DAYS = pd.Timestamp("2020-01-20") + pd.to_timedelta(7 * TABLE["week"], "D")


@pytest.fixture
def read(tmp_path):
    def read(content, sections=None, **data):
        if isinstance(content, pd.DataFrame):
            content = content.to_csv(index=False)
        path = tmp_path / "visits.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return wardround.check(
            wardround.Study(data=COLUMNS | {"table": path} | data, **sections or {})
        )

    return read


def changed(column, row, value):
    table = TABLE.astype({column: object})
    table.loc[row, column] = value
    return table


SAVINGS = {
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "utf-8 with a mark": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "title and empty rows": "Visits, by score\n\n" + CLEAN.replace("\np001", "\n,,,,,,,,\n\np001"),
    "spaces": CLEAN.replace(",", " , "),
    "all quoted": TABLE.to_csv(index=False, quoting=1),
    "capital headers": TABLE.rename(columns=str.upper),
    "capital categories": TABLE.assign(
        arm=TABLE["arm"].where(TABLE.index % 2 == 0, TABLE["arm"].str.title())
    ),
    "missing marks": TABLE.to_csv(index=False, na_rep="n/A"),
    "an index column": TABLE.to_csv(),
    "whole numbers as floats": TABLE.astype({"week": float, "age": float}),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_ordinary_savings_give_the_same_examples(read, saving):
    assert read(SAVINGS[saving]).fingerprint == read(CLEAN).fingerprint


def test_a_dataframe_gives_the_files_examples(read):
    for table in (
        TABLE,
        TABLE.convert_dtypes(),
        TABLE.set_index(["id", "week"]),
        TABLE.astype({"arm": "category"}),
    ):
        assert (
            wardround.check(wardround.Study(data=COLUMNS), table=table).fingerprint
            == read(CLEAN).fingerprint
        )


def test_a_row_of_totals_is_no_patient(read):
    same = {"task": {"predict": "same-visit"}}
    found = read(CLEAN + "Total,Bern,700,2800,,,3000,,\n", same)
    assert found.fingerprint == read(CLEAN, same).fingerprint and "sums up" in found.notes[0]


def test_declared_marks_are_missing(read):
    assert read(TABLE.fillna(999), missing=[999]).fingerprint == read(CLEAN).fingerprint


@pytest.mark.parametrize(
    "spelling",
    ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%Y", "%B %d, %Y", "%Y%m%d", "%Y/%m/%d %H:%M"],
)
def test_dates_may_be_spelled_in_the_usual_ways(read, spelling):
    assert (
        read(TABLE.assign(week=DAYS.dt.strftime(spelling))).fingerprint
        == read(TABLE.assign(week=DAYS)).fingerprint
    )


def test_a_spreadsheets_serial_numbers_are_dates_by_their_name_or_get_a_note(read):
    serial = (DAYS - pd.Timestamp("1899-12-30")).dt.days
    dated = read(TABLE.assign(VisitDate=serial), time="VisitDate")
    assert dated.index["time"].equals(read(TABLE.assign(week=DAYS)).index["time"])
    assert "spreadsheet's dates" in read(TABLE.assign(week=serial)).notes[0]


def test_ambiguous_dates_name_the_key_that_settles_them(read):
    table = TABLE.assign(week=[f"0{n + 1}/04/2020" for n in TABLE.groupby("id").cumcount()])
    with pytest.raises(InputError, match=r"01/04/2020.*two ways.*data.date_format"):
        read(table)
    assert set(read(table, date_format="%d/%m/%Y").index["time"].dt.month) == {4}


def test_a_dash_is_a_label_beside_a_plus_or_among_the_levels(read):
    table = TABLE.assign(state=TABLE["state"].map({"ill": "+", "well": "-"}))
    assert read(table, targets=["state"], kind="class").codebook.labels == ("+", "-")
    grades = read(
        table.replace("+", "Trace."), targets=["state"], kind="grade", levels=["-", "trace."]
    )
    assert grades.spelling == {"0": "-", "1": "Trace."}


def test_ids_keep_their_zeros_and_may_look_missing(read):
    scenario = read(TABLE.assign(id=TABLE["id"].str[1:]).replace("Bern", "NA"))
    assert {"000", "007"} <= set(scenario.index["patient"])
    assert "NA" in scenario.site_keys


@pytest.mark.parametrize(
    "content, data, message",
    [
        (
            TABLE,
            {"targets": ["scor"]},
            r"visits.csv has no column 'scor' \(data.targets\). Did you mean 'score'",
        ),
        (TABLE, {"features": ["vol_*"]}, "no column that matches 'vol_"),
        (
            changed("score", 5, "high"),
            {},
            r"visits.csv, row 7, column 'score': 'high' is not a number",
        ),
        (
            "Title\n\n" + changed("lab", 5, "<0.5").to_csv(index=False),
            {},
            r"row 9, column 'lab': '<0.5'.*data.categorical",
        ),
        (TABLE.assign(week="1\xa0250"), {}, "separators of thousands"),
        (changed("lab", 3, "4,25"), {}, "row 5, column 'lab'.*data.decimal"),
        (changed("week", 3, "soon"), {}, "row 5, column 'week': 'soon'"),
        (changed("lab", 2, "inf"), {}, "row 4, column 'lab'.*infinite"),
        (changed("id", 2, None), {}, "row 4, column 'id'.*empty"),
        (CLEAN.replace("\np001", "\n1,2,p001", 1), {}, r"row \d+: its cells do not line up"),
        (TABLE.rename(columns={"grade": "age"}), {}, "2 columns named 'age'"),
        (TABLE.drop_duplicates("id"), {}, "no usable examples of 'score'.*same-visit"),
        (TABLE.assign(score=None), {}, "no usable examples of 'score': the column is empty"),
        (TABLE.assign(s="test"), {"split": "s"}, "held out"),
        (TABLE.assign(s="tset"), {"split": "s"}, "row 2, column 's': 'tset' should be train"),
        (
            TABLE.assign(s=TABLE["week"].map({0: "test"}).fillna("train")),
            {"split": "s"},
            "another split",
        ),
        (TABLE, {"targets": ["state"], "kind": "grade"}, "data.levels"),
        (visits(99), {"kind": "class"}, "the limit is 200"),
        (TABLE.replace("Bern", "All"), {}, "none named 'all'"),
        (TABLE, {"time": None, "features": ["score"]}, "'score' is a target"),
        (
            TABLE.assign(lab="1,250", score=3).to_csv(index=False, sep=";"),
            {},
            "decimals or thousands",
        ),
        ("", {}, "is empty"),
        (CLEAN.partition("\n")[0], {}, "no rows"),
        (bytes(range(256)) * 9, {}, "not a text file"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_bad_tables_get_a_message_with_the_place_and_the_fix(read, content, data, message):
    with pytest.raises(InputError, match=message):
        read(content, **data)
