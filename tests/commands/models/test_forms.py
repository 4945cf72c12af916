"""A progressive model's branch for each form."""

import numpy as np
import pandas as pd
import pytest

from helpers import final, weights
from helpers.growth import LOG, SMALL, STAGES


@pytest.fixture(autouse=True)
def _fresh_log():
    LOG.clear()


def branch_sizes(result):
    sizes = pd.Series({name: x.size for name, x in weights(result).items()})
    return sizes.groupby(lambda name: name.split(".")[1].split("-")[0]).sum()


def test_pruning_removes_mostly_the_form_of_noise(run):
    """A linear fit reaches a PCC of 0.83. Only a network that does better needs the real branch."""
    random = np.random.default_rng(0)
    x = random.normal(size=(12_000, 12))
    table = pd.DataFrame(x, columns=[f"{form}{i}" for form in "an" for i in range(6)])
    table["y"] = (
        np.tanh(2 * x[:, :6]).sum(1) + abs(x[:, :2]).sum(1) + 0.3 * random.normal(size=len(x))
    )
    result = run(
        table,
        {"patient": None, "site": None, "time": None, "features": [], "targets": ["y"]},
        forms={"real": {"columns": ["a*"]}, "noise": {"columns": ["n*"]}},
        model="progressive",
        stream=STAGES,
        training={"optimizer": "adam", "learning_rate": 0.01, "batch_size": 128},
    )
    sizes = branch_sizes(result)
    assert sizes["noise"] < sizes["real"] / 3 and final(result, "pcc") > 0.85


def test_a_form_joins_is_absent_at_a_site_and_is_retired(run, scans):
    table, data, image, _ = scans
    table["batch"] = np.arange(len(table)) % 4 + 1
    table["photo"] = pd.Series(table.index).where((table["batch"] > 1) & (table["clinic"] == "c1"))
    forms = {"photo": image | {"images": "photo"}, "labs": {"columns": ["x0", "x1"], "retired": 3}}
    keys = {"forms": forms, "model": SMALL | {"earlier": "frozen"}, "training": {"rounds": 8}}
    keys |= {"stream": {"by": "batch", "batch": "batch"}, "strategies": ["helpers.growth:Watcher"]}
    result = run(table, data, **keys)
    branches = {x["stage"]: {name.split(".")[1].split("-")[0] for name in x["named"]} for x in LOG}
    assert [sorted(own & {"photo", "labs"}) for own in branches.values()] == [
        ["labs"],
        ["labs", "photo"],
        ["photo"],
        ["photo"],
    ]
    assert final(result, "accuracy", "c1") > 0.85
    table.loc[table["batch"] > 2, ["x0", "x1"]] = 99
    assert run(table, data, **keys).predictions.equals(result.predictions)


def test_volumes_from_files_are_learned(run, scans, tmp_path):
    table, data, _, volume = scans
    table["mri"] = [str(tmp_path / f"{row}.npy") for row in table.index]
    for path, voxels in zip(table["mri"], np.load(volume["image_file"]), strict=True):
        np.save(path, 7.5 * voxels.repeat(2, 0).repeat(2, 1))
    forms = {"mri": {"images": "mri", "volumes": True, "image_size": 8}}
    model = SMALL | {"encoder": "densenet", "growth_rate": 4}
    result = run(table, data | {"features": []}, forms=forms, model=model, training={"rounds": 15})
    assert final(result, "accuracy") > 0.9
