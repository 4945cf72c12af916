"""What users have stored must open in every later release.

tests/formats/N holds a run that was stopped after its first stage, in format N, and the model
that it went on to. Never regenerate one: a new format gets a new folder, and a migration from
the old. tests/formats/finished-1 has default runs that the first release finished, with what it
predicted from them.
"""

import shutil

import pandas as pd
import pytest
import torch

import wardround
from helpers import ROOT, visits, weights
from wardround.runs.folder import FORMAT, RunFolder, storage


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_resumes_to_the_model_that_it_did_then(tmp_path, version):
    folder = shutil.copytree(ROOT / f"tests/formats/{version}", tmp_path / "run")
    then, now = storage.load(folder / "finished.safetensors"), weights(wardround.resume(folder))
    assert then.tensors.keys() == now.keys()
    for name, value in then.tensors.items():
        assert now[name] == pytest.approx(value.numpy(), abs=1e-5)


@pytest.mark.parametrize(
    "address, name",
    [
        ("wardround_strategies.ewc:EWC", "ewc"),
        ("wardround_strategies.fedadam:FedAdam", "fedadam"),
        ("wardround.bridges.flower:Median", "median"),
    ],
)
def test_a_built_in_strategy_is_found_at_the_address_that_a_stored_study_has(address, name):
    data = {"table": "visits.csv", "targets": ["score"]}
    old, new = (wardround.Study(data=data, strategies=[x]) for x in (address, name))
    assert old.method() == new.method()


LATER = visits(160).query("id >= 'p100'")
NEW, ASKED = LATER.query("id < 'p130'"), LATER.query("id >= 'p130'")


def finished(tmp_path, name):
    return shutil.copytree(ROOT / "tests/formats/finished-1" / name, tmp_path / name)


@pytest.mark.parametrize("name", ["scores", "linear", "labels"])
def test_a_finished_run_of_format_1_predicts_as_it_did(tmp_path, name):
    folder = finished(tmp_path, name)
    then = pd.read_csv(folder / "predicted.csv")
    pd.testing.assert_frame_equal(wardround.predict(folder, ASKED), then, False, rtol=1e-6)


def test_an_update_of_format_1_loses_none_of_its_sums(tmp_path):
    old = finished(tmp_path, "linear")
    earlier = visits(160).query("id < 'p100'")
    new = wardround.run(old / "study.toml", tmp_path / "new", table=earlier).folder
    found = []
    for folder in old, new:
        wardround.update(folder, NEW)
        kept = storage.load_checkpoint(RunFolder(folder))[0].private[0]
        found.append([kept[x] for x in ("_gram/0", "_gram/1", "_moments", "_squares")])
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-3)


def test_an_update_of_format_1_keeps_its_intervals_and_gains_its_bounds(tmp_path):
    folder = finished(tmp_path, "scores")
    before = wardround.predict(folder, ASKED)
    assert not any("in rounds" in note for note in wardround.update(folder, NEW).notes)
    after = wardround.predict(folder, ASKED)
    assert before["upper"].max() > 25 == after["upper"].max()
    inside = before["lower"].gt(11) & before["upper"].lt(24)
    assert after["predicted"][inside].tolist() == pytest.approx(before["predicted"][inside], abs=1)
    widths = [x[inside].eval("upper - lower").mean() for x in (before, after)]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_labels_of_format_1_go_on_in_rounds_and_the_run_says_so(tmp_path):
    folder = finished(tmp_path, "labels")
    before = wardround.predict(folder, ASKED)
    assert any("in rounds" in note for note in wardround.update(folder, NEW).notes)
    assert wardround.predict(folder, ASKED)["p_ill"].tolist() == pytest.approx(
        before["p_ill"], abs=0.15
    )
