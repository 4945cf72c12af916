"""The mathematics of comparisons, against closed forms and other libraries."""

import choix
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import helpers
from wardround.analysis.grading.informative import most_informative
from wardround.analysis.grading.tasks import some_pairs
from wardround.learning.inputs.batch import Batch
from wardround.learning.losses.pairwise import Graded, information, win_loss
from wardround.learning.training.gradients import Gradients
from wardround.learning.training.pair_batches import SiteLabels, draw_pair_batches, pair_timetable
from wardround.models import MLP
from wardround.outcomes.score import Squared
from wardround.scoring import rankings
from wardround.scoring.agreement import agreement
from wardround.scoring.thresholds import fit_thresholds
from wardround.study.label_keys import Graders
from wardround_scenarios.graders.simulated import Panel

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


def test_elo_takes_its_textbook_steps():
    found = rankings.elo(np.array([0, 0]), np.array([1, 1]), np.array([1, 0.5]), 2)
    second = 32 * (0.5 - 1 / (1 + 10 ** (-32 / 400)))
    assert found == pytest.approx([1516 + second, 1484 - second])


@helpers.needs_shared
def test_rankings_of_real_judgments_agree_with_choix():
    folder = helpers.SHARED / "data/ukpconvarg_pairs"
    items, games = pd.read_csv(folder / "items.csv"), pd.read_csv(folder / "comparisons.csv.gz")
    first, second = (pd.Index(items["item"]).get_indexer(games[end]) for end in ("a1", "a2"))
    win = games["choice"].map({"a1": 1, "equal": 0.5, "a2": 0}).to_numpy(float)
    ours = rankings.bradley_terry(first, second, win, len(items))
    order = np.random.default_rng(0).permutation(len(win))
    elo = rankings.elo(first[order], second[order], win[order], len(items))
    for rows in list(items.groupby("topic").indices.values())[::8]:
        own = np.isin(first, rows)
        a, b = (np.searchsorted(rows, end[own]) for end in (first, second))
        # Each judgment goes in twice, so that a tie is one win for each.
        data = [
            (i, j) if w > cut else (j, i)
            for i, j, w in zip(a, b, win[own], strict=True)
            for cut in (0.25, 0.75)
        ]
        theirs = choix.opt_pairwise(len(rows), data, alpha=rankings.PRIOR)
        assert ours[rows] == pytest.approx(theirs, abs=2e-3)
        assert stats.spearmanr(elo[rows], theirs).statistic > 0.85


def test_alpha_matches_krippendorffs_published_example():
    coders = ["123321412...", "1233224125.3", ".3332342251.", "12332441251."]
    rows = [(u, g, int(x)) for g, own in enumerate(coders) for u, x in enumerate(own) if x != "."]
    labels = pd.DataFrame(rows, columns=["unit", "grader", "value"])
    assert agreement(labels, False)["alpha"][0] == pytest.approx(0.743, abs=5e-4)
    assert agreement(labels, True)["alpha"][0] == pytest.approx(0.849, abs=5e-4)


def test_thresholds_are_those_of_the_bayes_rule_whatever_the_origin_and_unit():
    random = np.random.default_rng(0)
    grade = random.choice(3, 50_000, p=[0.6, 0.3, 0.1])
    seen = grade + 0.8 * random.normal(size=len(grade))
    rows = np.column_stack([np.ones(len(grade)), 40 + 7 * seen, np.full(len(grade), 0.3), grade])
    logits = rows[:, :3] @ fit_thresholds(rows.T @ rows, np.bincount(grade))
    bayes = np.log([0.6, 0.3, 0.1]) + stats.norm.logpdf(seen[:, None], np.arange(3), 0.8)
    assert special.softmax(logits, 1) == pytest.approx(special.softmax(bayes, 1), abs=0.02)


def test_a_graders_bias_moves_class_labels_and_not_comparisons():
    truth = np.tile([2.0, 3.0], 4000)
    panel = Panel(Graders(count=20, noise=0.7, bias=0.5), 0, "a", truth, 5)
    means = panel.classify(np.arange(len(truth))).groupby("grader")["value"].mean()
    wins = panel.compare(np.arange(len(truth)).reshape(-1, 2)).groupby("grader")["win"].mean()
    assert 0.3 < means.std() < 0.7
    assert wins.tolist() == pytest.approx([stats.norm.cdf(-1 / (0.7 * 2**0.5))] * 20, abs=0.025)


def test_each_informative_pair_is_the_one_that_most_raises_the_determinant():
    random = np.random.default_rng(0)
    features, severity, pairs = (
        random.normal(size=(9, 3)),
        random.normal(size=9),
        some_pairs(9, 99, random),
    )
    chosen = most_informative(
        torch.tensor(features), torch.tensor(severity), pairs[:4], pairs[4:], 5
    )

    def determinant(own):
        x, d = (v[np.array(own)[:, 0]] - v[np.array(own)[:, 1]] for v in (features, severity))
        return np.linalg.det(np.eye(3) + x.T * stats.logistic.pdf(d) @ x)

    so_far = pairs[:4].tolist()
    for pair in chosen.tolist():
        others = [x for x in pairs.tolist() if x not in so_far]
        uses = np.bincount(np.ravel(so_far), minlength=9)
        assert pair == max(others, key=lambda x: (-uses[x].sum(), determinant([*so_far, x])))
        so_far.append(pair)
