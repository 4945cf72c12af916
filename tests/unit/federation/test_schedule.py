"""The learning rate from round to round."""

import pytest
import torch

from wardround.federation.server.schedule import rate_share
from wardround.study.run_keys import Training


def test_one_cycle_follows_torchs_curve():
    optimiser = torch.optim.SGD([torch.zeros(1)], 1)
    peer, training = (
        torch.optim.lr_scheduler.OneCycleLR(optimiser, 1, 2000),
        Training(rounds=10, schedule="one-cycle"),
    )
    for step in range(2000):
        if step % 200 == 100:
            assert rate_share(training, step // 200) == pytest.approx(
                peer.get_last_lr()[0], abs=3e-3
            )
        optimiser.step()
        peer.step()
