"""The study that `init` drafts from a clinic's files."""

import tomllib

import pandas as pd
import pytest
import tomli_w

import wardround
from helpers import COLUMNS, SHARED, cli, final, needs_shared, visits
from wardround import InputError

TABLE = visits().assign(id=lambda t: t["id"].str[1:])


def checked(table, data=None, **sections):
    return wardround.check(
        wardround.Study(data=COLUMNS | {"table": table} | (data or {}), **sections)
    )


def test_init_drafts_a_study_that_runs_and_overwrites_nothing(tmp_path):
    table = visits(200).drop(columns=["grade", "state"])
    table = table.assign(
        name=table["id"], weeks_in_all=table.groupby("id")["week"].transform("max")
    )
    table.assign(lab=table["lab"].fillna(999)).to_csv(tmp_path / "export.csv", index=False, sep=";")
    done = cli("init", "export.csv", cwd=tmp_path)
    data = tomllib.loads(done.stdout)["data"]
    assert data == tomllib.loads((tmp_path / "export.toml").read_text())["data"]
    assert {key: data[key] for key in COLUMNS} == COLUMNS | {"features": ["age", "arm", "lab"]}
    assert "# missing = [999]" in done.stdout
    result = wardround.run(tmp_path / "export.toml", tmp_path / "run")
    assert final(result, "rmse") < final(result, "last_value_rmse")
    with pytest.raises(InputError, match="exists already"):
        wardround.init(tmp_path / "export.csv", tmp_path / "export.toml")


EDITS = {
    "bids_spine_tiny": {
        "data": {"targets": ["T2w.SAR"], "kind": "score", "features": ["T1w.SAR"]},
        "split": {"test": 0, "validation": 0},
    },
    "ukpconvarg_pairs/comparisons.csv.gz": {
        "data": {"targets": ["choice"], "kind": "class", "features": ["rater"]}
    },
}
REAL = [
    *(
        str(x.relative_to(SHARED / "data"))
        for x in sorted((SHARED / "data").glob("*/*.[ct]sv"))
        if "bids" not in str(x)
    ),
    "heart_disease/processed.*.data",
    *EDITS,
]


@needs_shared
@pytest.mark.parametrize("name", REAL)
def test_every_real_table_goes_from_init_to_a_report(tmp_path, name):
    study = wardround.init(SHARED / "data" / name, tmp_path / "study.toml")
    keys = tomllib.loads(study.read_text())
    study.write_text(
        tomli_w.dumps(keys | {k: keys.get(k, {}) | x for k, x in EDITS.get(name, {}).items()})
    )
    assert wardround.run(study, tmp_path / "run", set={"training.rounds": 1}).report.exists()
    telling = {"futime", "status", "agedem", "dem", "statemax", "num", "Birth.outcome"}
    assert not telling & {*keys["data"]["features"]}


@pytest.mark.parametrize("name", ["export.csv", "export.xlsx"])
def test_init_sees_past_a_row_of_units_and_further_ids(tmp_path, name):
    table = TABLE.drop(columns=["grade", "state"])
    number = table["id"].astype(int)
    table = table.assign(MRN=number * 7919 % 100_003, enrolment=number + 500)
    table.insert(0, "record_id", range(len(table)))
    units = pd.DataFrame([{"week": "weeks", "age": "years", "lab": "mg/dl", "score": "points"}])
    rows = pd.concat([units, table.astype(object)])[table.columns]
    (rows.to_csv if name.endswith("csv") else rows.to_excel)(tmp_path / name, index=False)
    study = wardround.init(tmp_path / name, tmp_path / "study.toml")
    data = tomllib.loads(study.read_text())["data"]
    assert {key: data[key] for key in COLUMNS} == COLUMNS | {"features": ["age", "arm", "lab"]}
    found = checked(tmp_path / name)
    assert found.fingerprint == checked(TABLE).fingerprint and "holds units" in found.notes[0]
