"""Forms, their two stores, and BIDS."""

import json
import shutil
import socket
import subprocess

import nibabel
import numpy as np
import pandas as pd
import pymongo
import pytest

import wardround
from helpers import COLUMNS, SHARED, contents, final, needs_shared, visits
from wardround import InputError
from wardround_scenarios.images import volumes
from wardround_scenarios.tables.bids import read_bids

TABLE = visits()
PEOPLE = TABLE[["id", "clinic", "age", "arm"]].drop_duplicates()
LABS = TABLE[["id", "week", "lab"]].dropna()
MAIN = COLUMNS | {"table": TABLE[["id", "clinic", "week", "score"]], "features": []}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WARDROUND_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def mongod(tmp_path_factory):
    if not shutil.which("mongod"):
        pytest.skip("there is no mongod")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    options = (
        "--bind_ip",
        "127.0.0.1",
        "--port",
        str(port),
        "--nounixsocket",
        "--dbpath",
        tmp_path_factory.mktemp("db"),
    )
    with subprocess.Popen(["mongod", *options], stdout=subprocess.DEVNULL) as server:
        try:
            with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=60_000) as client:
                client.admin.command("ping")
            yield f"mongodb://127.0.0.1:{port}"
        finally:
            server.kill()


def joined(people=None, labs=None):
    forms = {
        "people": {"table": PEOPLE} | (people or {}),
        "labs": {"table": LABS[::-1]} | (labs or {}),
    }
    return wardround.check(wardround.Study(data=MAIN, forms=forms))


def test_forms_join_by_patient_and_visit():
    whole = wardround.check(wardround.Study(data=COLUMNS | {"table": TABLE}))
    assert joined().fingerprint == whole.fingerprint
    assert "lab" not in joined(labs={"masked": True}).columns.numbers


def test_a_schema_refuses_blanks_or_drops():
    fields, low = {"lab": {"bounds": [3, 9]}}, (LABS["lab"] < 3).sum()
    with pytest.raises(InputError, match="should be a number from 3 to 9"):
        joined(labs={"fields": fields})
    with pytest.raises(InputError, match="'placebo' should be one of Drug"):
        joined(people={"fields": {"arm": {"categories": ["Drug"]}}})
    blanked = joined(labs={"fields": fields, "invalid": "missing"})
    assert f"from 3 to 9: {low}." in blanked.notes[0] and blanked.columns.bounds == {"lab": (3, 9)}
    dropped = joined(labs={"fields": fields, "invalid": "missing", "missing": "drop"})
    kept = TABLE[TABLE["lab"] >= 3]
    assert len(dropped.index) == len(kept) - kept["id"].nunique()
    with pytest.raises(InputError, match="the same visit, with other values"):
        joined(labs={"table": pd.concat([LABS, LABS[:1].assign(lab=0)])})


@needs_shared
def test_real_scans_are_resampled_to_a_millimetre_where_nibabel_puts_them():
    from nibabel.processing import resample_from_to

    table = read_bids(SHARED / "data/bids_spine_tiny")
    assert table["participant_id"].tolist() == [f"sub-unf0{n}" for n in (1, 2, 3)]
    for kind in "T1w", "T2w", "T2star":
        scan = nibabel.load(path := SHARED / table[kind].iloc[0])
        assert (
            table[f"{kind}.EchoTime"].iloc[0]
            == json.loads(path.with_suffix("").with_suffix(".json").read_text())["EchoTime"]
        )
        field = volumes.default_field([volumes.extent(path)])
        ours, grid = volumes.resampled(path, field := min(field, 128)), np.eye(4)
        grid[:3, 3] = (
            nibabel.affines.apply_affine(scan.affine, (np.array(scan.shape) - 1) / 2)
            - (field - 1) / 2
        )
        exact = nibabel.Nifti1Image(scan.get_fdata(), scan.affine)
        theirs = resample_from_to(exact, ((field,) * 3, grid), order=1, cval=np.nan).get_fdata()
        theirs = 255 * (theirs - exact.get_fdata().min()) / np.ptp(exact.get_fdata())
        inside = ~np.isnan(theirs)
        assert inside.sum() > 1000 and ours[inside] == pytest.approx(theirs[inside], abs=0.01)


@pytest.fixture(scope="module")
def bids(tmp_path_factory):
    """Synthetic. The score is a ball's radius in mm plus a dose; scanners' voxels differ."""
    root, random, rows = tmp_path_factory.mktemp("bids"), np.random.default_rng(0), []
    (root / "dataset_description.json").write_text('{"Name": "synthetic", "BIDSVersion": "1.9.0"}')
    (root / "T2w.json").write_text('{"EchoTime": 0.1}')
    for number in range(70):
        subject, voxel = f"sub-{number:02}", (1, 1, 1) if number % 2 else (-2, 1, 2)
        for session, month in ("ses-a", 0), ("ses-b", 6):
            radius, dose = random.uniform(2.5, 7), random.normal()
            axes = [(np.arange(16 // abs(v)) - (16 // abs(v) - 1) / 2) * v for v in voxel]
            ball = np.clip(radius - np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0), 0, 1)
            (folder := root / subject / session / "anat").mkdir(parents=True)
            scan = random.uniform(50, 900) * (ball + 0.05 * random.random(ball.shape))
            nibabel.save(
                nibabel.Nifti1Image(scan, np.diag([*voxel, 1])),
                folder / f"{subject}_{session}_T2w.nii.gz",
            )
            rows.append((subject, month, dose, radius + dose))
        (root / subject / f"{subject}_sessions.tsv").write_text(
            "session_id\tmonth\nses-a\t0\nses-b\t6\n"
        )
    (root / "sub-00/ses-a/anat/sub-00_ses-a_T2w.json").write_text('{"EchoTime": 0.2}')
    return root, pd.DataFrame(rows, columns=["participant_id", "month", "dose", "score"])


def test_metadata_is_inherited_unless_a_scan_has_its_own(bids):
    table = read_bids(bids[0])
    assert table["T2w.EchoTime"].tolist() == [0.2] + [0.1] * 139
    assert table["month"].tolist() == ["0", "6"] * 70


def test_a_bids_cohort_is_learned_alike_from_a_folder_and_from_mongodb(bids, mongod, tmp_path):
    (root, table), results = bids, []
    forms = {"mri": {"table": root, "images": "T2w", "volumes": True, "image_size": 8}}
    forms |= {
        "outcome": {"fields": {"score": "number"}},
        "drug": {"fields": {"dose": {"bounds": [-5, 5]}}},
    }
    for name, address in ("folder", str(tmp_path / "store")), ("mongo", f"{mongod}/clinic"):
        study = wardround.Study(
            data={
                "store": address,
                "patient": "participant_id",
                "time": "month",
                "targets": ["score"],
            },
            forms=forms,
            task={"predict": "same-visit"},
            sites={"count": 2},
            model={"channels": [8, 8], "flat": 16},
            training={"rounds": 12, "local_steps": 10},
        )
        for rows in table[:50], table[50:]:
            wardround.store(study, "outcome", rows.drop(columns="dose"))
            wardround.store(study, "drug", rows.drop(columns="score"))
        results.append(wardround.run(study, tmp_path / name))
        assert len(wardround.predict(tmp_path / name, address)) == 140
        assert wardround.purge(tmp_path / name, "sub-03").rows >= 6
        assert len(wardround.check(study).index) == 138
    assert contents(results[0].folder, ["metrics.csv"]) == contents(
        results[1].folder, ["metrics.csv"]
    )
    assert final(results[0], "rmse") < 0.8  # The dose alone leaves 1.3, and the scan alone 1.
    with pymongo.MongoClient(mongod) as client:
        assert len(client.clinic.predictions.distinct("patient")) == 69


def test_an_id_is_never_part_of_a_query(mongod, tmp_path):
    table = TABLE.assign(id=TABLE["id"].replace({"p001": '{"$ne": null}'}))
    study = wardround.Study(
        data=COLUMNS | {"store": f"{mongod}/ids"}, forms={"visits": {"columns": ["age"]}}
    )
    wardround.store(study, "visits", table)
    result = wardround.run(study, tmp_path)
    wardround.purge(result.folder, '{"$ne": null}')
    with pymongo.MongoClient(mongod) as client:
        assert client.ids.visits.count_documents({}) == (TABLE["id"] != "p001").sum()


def test_a_password_is_kept_out_of_the_study():
    with pytest.raises(InputError, match="WARDROUND_MONGODB_PASSWORD"):
        wardround.load_study("pbc", {"data.store": "mongodb://me:secret@127.0.0.1/x"})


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


@pytest.mark.parametrize("kind", ["folder", "mongodb"])
def test_a_store_refuses_rows_that_could_not_be_joined(request, tmp_path, kind):
    store = str(tmp_path) if kind == "folder" else request.getfixturevalue("mongod") + "/joins"
    study = wardround.Study(data=MAIN | {"store": store}, forms={"labs": {}})
    wardround.store(study, "labs", LABS[:20])
    for rows, message in (
        (LABS[10:30].assign(lab=0), "with other values"),
        (pd.concat([LABS[30:], LABS[-1:].assign(lab=0)]), "with other values"),
        (LABS[30:].assign(id=LABS["id"].shift(40)), "'id': it is empty"),
        (LABS[30:].assign(week=LABS["week"].shift(40)), "'week': it is empty"),
        (LABS[30:].drop(columns="week"), "no column 'week'"),
    ):
        with pytest.raises(InputError, match=message):
            wardround.store(study, "labs", rows)
    wardround.store(study, "labs", LABS)
    alone = wardround.Study(data=MAIN, forms={"labs": {"table": LABS}})
    assert wardround.check(study).fingerprint == wardround.check(alone).fingerprint


def test_predict_for_a_table_leaves_the_store_alone(tmp_path):
    study = wardround.Study(data=MAIN | {"store": tmp_path / "store"}, forms={"labs": {}})
    wardround.store(study, "labs", LABS)
    folder = wardround.run(study, tmp_path / "run", set={"training.rounds": 1}).folder
    (tmp_path / "store/labs/000001.parquet").write_text("out of reach")
    assert "'labs' is absent" in wardround.predict(folder, MAIN["table"]).attrs["notes"][0]
