"""The spans and the measure of collapse in pre-training."""

import pytest
import torch

from wardround.learning.losses import latim


def test_delta_follows_the_rate_and_stays_inside_the_gap():
    ahead, change = torch.tensor([365.0, 365, 365, 365, 30]), torch.tensor([0, 1, -2, torch.nan, 0])
    delta = {
        mode: latim.spans(mode, ahead, change, 365 / 12, torch.full((5, 2), 0.25))
        for mode in ("aligned", "fixed", "unaligned")
    }
    assert delta["aligned"].sum(1).tolist() == pytest.approx([91.25, 12, 24, 91.25, 29.7])
    assert delta["fixed"][0].tolist() == pytest.approx([91.25 / 4, 91.25 * 3 / 4])
    assert delta["unaligned"][0].sum() == pytest.approx(91.25 / 2)


def test_diversity_tells_collapse_from_spread():
    torch.manual_seed(0)
    assert latim.diversity(latim.state_sums(torch.randn(4000, 8))) == pytest.approx(
        (1, 8), rel=0.02
    )
    assert latim.diversity(latim.state_sums(torch.ones(50, 8)))[0] < 1e-6
