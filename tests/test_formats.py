"""What users have stored must open in every later release.

formats/N holds a run that was stopped after its first stage, in format N, and the model that it
went on to. Never regenerate one: a new format gets a new folder, and a migration from the old.
"""

import shutil
from pathlib import Path

import pytest

import wardround
from helpers import weights
from wardround.runs.folder import FORMAT, storage


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_resumes_to_the_model_that_it_did_then(tmp_path, version):
    folder = shutil.copytree(Path(__file__).parent / f"formats/{version}", tmp_path / "run")
    then, now = storage.load(folder / "finished.safetensors"), weights(wardround.resume(folder))
    assert then.tensors.keys() == now.keys()
    for name, value in then.tensors.items():
        assert now[name] == pytest.approx(value.numpy(), abs=1e-5)
