"""Settings of continuous-time models that make no sense together."""

import pytest

import wardround
from wardround import InputError


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"pretraining.method": "byol"}, "needs the model 'node'"),
        ({"model": {"name": "node", "adjoint": True}}, "adjoint needs solver"),
        ({"data.images": "scan", "model.name": "mlp"}, "cannot read images"),
        ({"task.horizons": [1]}, "need each other"),
    ],
)
def test_senseless_settings_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        wardround.load_study("pbc", keys)
