"""A short run of a strategy that is made of the given hooks."""

import pytest
import torch

from helpers import FLAT, weights
from helpers.hooks import STEPS, TABLE, made


@pytest.fixture
def train(run):
    def train(training=None, **hooks):
        keys = {"model": "mlp", "training": STEPS | (training or {})}
        found = weights(run(TABLE, FLAT, strategies=[made(**hooks)], **keys))
        return torch.cat([torch.from_numpy(found[name]).flatten() for name in sorted(found)])

    return train
