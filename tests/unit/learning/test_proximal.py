import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wardround.learning.layout import Layout
from wardround.learning.training import proximal
from wardround.strategy import Pull, Shrink

LAYOUT = Layout({"dense": (5, 40), "bias": (5,), "conv": (3, 4, 2)})
sizes = st.sampled_from([0.0, 0.03, 0.5, 3.0])


def objective(w, point, reach, pull, l1, l21):
    total = ((w - point) ** 2 / (2 * reach) + pull.strength * (w - pull.centre) ** 2 / 2).sum()
    for name in "dense", "conv":
        matrix = LAYOUT.split(w)[name]
        total = (
            total
            + l1 * matrix.abs().sum()
            + l21 * matrix.transpose(0, 1).flatten(1).norm(dim=1).sum()
        )
    return total


@given(st.integers(0, 999), sizes, sizes, st.sampled_from([0.0, 1.0, 1e4]), st.booleans())
def test_no_direction_improves_on_the_proximal_step(seed, l1, l21, stiff, reach_per_weight):
    torch.manual_seed(seed)
    point, centre, fisher, spread = torch.randn(4, LAYOUT.size, dtype=torch.float64)
    reach = 0.3 * spread.exp() if reach_per_weight else 0.3
    pull, w = Pull(stiff * fisher**4, centre), torch.empty_like(point)
    proximal.Regulariser([pull, Shrink(l1, l21)], LAYOUT).step(point, reach, w, newton=10)

    leaf = w.clone().requires_grad_()
    best = objective(leaf, point, reach, pull, l1, l21)
    (slope,) = torch.autograd.grad(best, leaf)
    assert slope[w != 0].abs().max() < 1e-5
    for nudge in 1e-4 * torch.cat([torch.eye(LAYOUT.size)[w == 0], torch.randn(5, LAYOUT.size)]):
        for moved in w + nudge, w - nudge:
            assert objective(moved, point, reach, pull, l1, l21) >= best - 1e-9


def test_a_wide_matrix_is_shrunk_in_blocks_to_the_same_result(monkeypatch):
    torch.manual_seed(0)
    point, fisher = torch.randn(2, LAYOUT.size), torch.rand(LAYOUT.size)
    regulariser = proximal.Regulariser([Pull(fisher, fisher), Shrink(0.5, 2)], LAYOUT)
    whole, blocked = torch.empty_like(point), torch.empty_like(point)
    regulariser.step(point, 0.5, whole, 5)
    monkeypatch.setattr(proximal, "BLOCK", 50)
    regulariser.step(point, 0.5, blocked, 5)
    assert blocked == pytest.approx(whole, abs=1e-6)
    assert 0 < (whole == 0).sum() < whole.numel()


@given(st.integers(0, 999), st.sampled_from([1e-4, 9e-3, 0.5]), sizes)
def test_the_short_cuts_for_one_reach_agree_with_the_general_step(seed, reach, l21):
    torch.manual_seed(seed)
    point, fisher = torch.randn(2, LAYOUT.size), torch.rand(LAYOUT.size)
    regulariser = proximal.Regulariser([Pull(fisher, -fisher), Shrink(0, l21 / reach)], LAYOUT)
    quick, general = torch.empty_like(point), torch.empty_like(point)
    regulariser.step(point, reach, quick, 10)
    regulariser.step(point, torch.full_like(point, reach), general, 10)
    assert quick == pytest.approx(general, abs=proximal.EVEN**2)
