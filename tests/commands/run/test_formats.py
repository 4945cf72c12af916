"""What users have stored must open in every later release.

tests/formats/N holds a run that was stopped after its first stage, in format N, and the model
that it went on to. Never regenerate one: a new format gets a new folder, and a migration from
the old.
"""

import shutil

import pytest

import wardround
from helpers import ROOT, weights
from wardround.runs.folder import FORMAT, storage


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
