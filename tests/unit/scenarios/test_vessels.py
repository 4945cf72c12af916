"""The filter for vessels, on drawn eyes whose vessels are known."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wardround_scenarios.images.preprocessing import preprocessor


def eye(side):
    """A round field that is lit from one side, with a bright disc and two dark curves."""
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    field, width = np.hypot(x, y) < 0.95, max(0.012, 1 / side)
    vessel = (abs(y - 0.4 * np.sin(3 * x)) < width) | (abs(x + 0.5 * y**2) < width)
    light = (0.5 + 0.35 * x) * (1 + 0.4 * (np.hypot(x - 0.5, y + 0.4) < 0.12)) * (1 - 0.25 * vessel)
    light += np.random.default_rng(0).normal(0, 0.005, light.shape)
    pixels = (light * field)[..., None] * [200, 130, 60]
    return pixels.astype(np.uint8), vessel & field, field


@pytest.mark.parametrize("side", [32, 224])
def test_vessels_stand_out_and_the_fields_rim_does_not(side):
    pixels, vessel, field = eye(side)
    process, _ = preprocessor("vessels", np.stack([pixels, 0 * pixels]))
    found = process(0)[..., 0]
    assert roc_auc_score(vessel[field], -1.0 * pixels[field][:, 1]) < 0.75
    assert roc_auc_score(vessel[field], found[field]) > 0.9
    assert not found[~field].any() and not process(1).any()
