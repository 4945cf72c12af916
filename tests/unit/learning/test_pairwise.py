"""Losses and batches of comparisons, against closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import helpers
from wardround.learning.inputs.batch import Batch
from wardround.learning.losses.pairwise import Graded, information, win_loss
from wardround.learning.training.gradients import Gradients
from wardround.learning.training.pair_batches import SiteLabels, draw_pair_batches, pair_timetable
from wardround.models import MLP
from wardround.outcomes.score import Squared
from wardround.seeds import some_pairs

LINKS = {"bradley-terry": stats.logistic, "thurstone": stats.norm}


@pytest.mark.parametrize("link", LINKS)
@given(st.floats(-30, 30))
def test_losses_slopes_and_information_match_their_closed_forms(link, d):
    x, law = torch.tensor(d, dtype=torch.float64, requires_grad=True), LINKS[link]
    (loss := win_loss(x, link)).backward()
    assert loss.item() == pytest.approx(-law.logcdf(d), rel=1e-9)
    assert x.grad.item() == pytest.approx(-np.exp(law.logpdf(d) - law.logcdf(d)), rel=1e-7)
    expected = np.exp(2 * law.logpdf(d) - law.logcdf(d) - law.logsf(d))
    assert information(x, link).item() == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(("link", "slope"), [("bradley-terry", -1), ("thurstone", -1e12)])
def test_losses_stay_finite_at_extreme_differences(link, slope):
    x = torch.tensor([-1e12, -1e4, 1e4, 1e12], requires_grad=True)
    (losses := win_loss(x, link)).sum().backward()
    assert losses.isfinite().all() and information(x, link).isfinite().all()
    assert x.grad[[0, 2, 3]].tolist() == pytest.approx([slope, 0, 0], rel=1e-3)


@given(st.integers(2, 40), st.integers(0, 200), st.integers(2, 20), st.floats(0.1, 0.9))
def test_an_epoch_of_tiles_has_the_loss_of_a_plain_siamese_loop(items, pairs, size, alpha):
    random = np.random.default_rng(items)
    places = some_pairs(items, pairs, random)
    votes, wins = (
        random.integers(3, size=items) + (np.arange(items) == 0),
        random.random(places.shape),
    )
    network = helpers.network(MLP((3,), "tanh"), 2, Graded(Squared(1), "thurstone", alpha, False))
    weights, x, y = (torch.randn(n) for n in (network.layout.size, (items, 2), (items, 1)))
    data = Batch(x, y, torch.tensor(votes > 0).float()[:, None], torch.zeros(items, 0))
    steps = draw_pair_batches(SiteLabels(votes, places, wins), size, random, 1, None)
    assert all(len(set(rows)) == len(rows) <= size for rows, *_ in steps)
    timetable, gradients = (
        pair_timetable([steps], [0], x.device),
        Gradients(network, weights[None]),
    )
    ours = np.mean([gradients.losses(data, timetable, i).item() for i in range(len(steps))])

    severity, score = network.outputs(weights, data).numpy().T
    plain = alpha * (votes * (score - y.numpy()[:, 0]) ** 2 / 2).sum()
    for (a, b), (won, lost) in zip(places, wins, strict=True):
        d = severity[a] - severity[b]
        plain -= (1 - alpha) * (won * special.log_ndtr(d) + lost * special.log_ndtr(-d))
    assert ours == pytest.approx(plain / (votes.sum() + wins.sum()), rel=1e-4)


def test_all_pairs_of_a_hundred_items_take_700_encodings():
    random = np.random.default_rng(0)
    places = some_pairs(100, 10**6, random)
    assert len(np.unique(places, axis=0)) == 4950 and (places[:, 0] < places[:, 1]).all()
    steps = draw_pair_batches(
        SiteLabels(np.zeros(100), places, np.ones((4950, 2))), 32, random, 1, None
    )
    assert sum(len(rows) for rows, *_ in steps) <= 700
