"""Forms in a folder or in files of their own, through a run's life."""

import pandas as pd

import wardround
from helpers.records import (
    LABS,
    MAIN,
    TABLE,
    assert_refuses_rows_that_could_not_be_joined,
)


def test_later_tables_do_not_read_the_runs_own_form_files(tmp_path):
    LABS.to_csv(labs := tmp_path / "labs.csv", index=False)
    study = wardround.Study(data=MAIN, forms={"labs": {"table": labs}}, training={"rounds": 1})
    folder, table = wardround.run(study, tmp_path / "run").folder, MAIN["table"]
    labs.rename(moved := tmp_path / "moved.csv")
    assert "--set forms.labs.table" in wardround.predict(folder, table).attrs["notes"][0]
    pd.testing.assert_frame_equal(
        wardround.predict(folder, table, set={"forms.labs.table": moved}),
        wardround.predict(folder, TABLE),
    )
    assert wardround.update(folder, table.assign(id="new" + table["id"])).report.exists()


def test_predict_for_a_table_leaves_the_store_alone(tmp_path):
    study = wardround.Study(data=MAIN | {"store": tmp_path / "store"}, forms={"labs": {}})
    wardround.store(study, "labs", LABS)
    folder = wardround.run(study, tmp_path / "run", set={"training.rounds": 1}).folder
    (tmp_path / "store/labs/000001.parquet").write_text("out of reach")
    assert "'labs' is absent" in wardround.predict(folder, MAIN["table"]).attrs["notes"][0]


def test_a_store_refuses_rows_that_could_not_be_joined(tmp_path):
    assert_refuses_rows_that_could_not_be_joined(str(tmp_path))
