"""Forms in a real MongoDB."""

import shutil
import socket
import subprocess

import pymongo
import pytest

import wardround
from helpers import COLUMNS, contents, final
from helpers.records import (
    TABLE,
    assert_refuses_rows_that_could_not_be_joined,
    write_bids,
)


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


def test_a_bids_cohort_is_learned_alike_from_a_folder_and_from_mongodb(mongod, tmp_path):
    (root := tmp_path / "bids").mkdir()
    table, results = write_bids(root), []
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


def test_a_store_refuses_rows_that_could_not_be_joined(mongod):
    assert_refuses_rows_that_could_not_be_joined(f"{mongod}/joins")
