import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logit, softmax
from sklearn import metrics as sk

from helpers import ROOT
from wardround.analysis.comparison.multiplicity import holm
from wardround.outcomes import KINDS
from wardround.scoring.inference import Sample, infer

sys.path.append(str(ROOT / "benchmarks"))
import false_alarms


def estimates(rows, kind):
    return KINDS[kind].estimates(rows)


def predictions(kind, n=300, seed=0):
    random = np.random.default_rng(seed)
    latent = random.normal(size=n)
    if kind == "score":
        return pd.DataFrame(
            {
                "observed": latent + random.normal(size=n),
                "predicted": 1.3 * latent,
                "lower": -1,
                "upper": 1,
            }
        )
    cuts = [0.2] if kind == "class" else [-0.5, 0.8]
    p = softmax(np.outer(latent, range(len(cuts) + 1)), axis=1)
    observed = np.digitize(latent + random.normal(size=n), cuts).astype(str)
    return pd.DataFrame(p).add_prefix("p_").assign(observed=observed)


@pytest.mark.parametrize("kind", ["score", "class", "grade"])
def test_each_examples_share_is_what_leaving_it_out_would_change(kind):
    rows = predictions(kind, 2000)
    whole = estimates(rows, kind)
    for row in range(8):
        for metric, (value, _) in estimates(rows.drop(index=row), kind).items():
            assert whole[metric][0] - value == pytest.approx(
                whole[metric][1][row], rel=0.03, abs=2e-6
            )


def test_values_match_scikit_learn_and_statsmodels():
    rows = predictions("class")
    ours, truth = estimates(rows, "class"), rows["observed"].astype(int)
    assert ours["auc"][0] == pytest.approx(sk.roc_auc_score(truth, rows["p_1"]))
    assert ours["brier"][0] == pytest.approx(sk.brier_score_loss(truth, rows["p_1"]))
    assert ours["kappa"][0] == pytest.approx(sk.cohen_kappa_score(truth, rows["p_1"] > 0.5))
    fit = sm.Logit(truth, sm.add_constant(logit(rows["p_1"]))).fit(disp=False)
    assert ours["calibration_slope"][0] == pytest.approx(fit.params.iloc[1])
    rows = predictions("score")
    assert estimates(rows, "score")["calibration_slope"][0] == pytest.approx(
        stats.linregress(rows["predicted"], rows["observed"]).slope
    )


def test_the_test_of_two_aucs_is_delongs():
    first = predictions("class")
    second = first.assign(p_1=(first["p_1"] + predictions("class", seed=1)["p_1"] / 2).round(1) / 2)
    samples, kernels, positive = [], [], (first["observed"] == "1").to_numpy()
    for rows in first, second:
        auc, shares = estimates(rows, "class")["auc"]
        samples.append(Sample.of(pd.Series([auc]), [np.arange(300)], [shares]))
        kernels.append(
            np.heaviside(
                np.subtract.outer(*(rows["p_1"][own].to_numpy() for own in (positive, ~positive))),
                0.5,
            )
        )
    gap = kernels[0] - kernels[1]
    error = np.sqrt(gap.mean(1).var(ddof=1) / len(gap) + gap.mean(0).var(ddof=1) / len(gap.T))
    found = infer(samples[0] - samples[1], None)
    assert found.mean == pytest.approx(gap.mean())
    assert found.high - found.mean == pytest.approx(1.96 * error, rel=0.01)


@pytest.mark.parametrize("kind", ["class", "grade"])
def test_with_three_labels_the_error_of_two_aucs_difference_is_the_jackknifes(kind):
    first = predictions("grade", 150)
    second = first.assign(p_1=first["p_1"] + predictions("grade", 150, seed=1)["p_1"])
    second.iloc[:, :3] = second.iloc[:, :3].div(second.iloc[:, :3].sum(axis=1), axis=0)
    truth, pair = first["observed"].astype(int).to_numpy(), (first, second)
    sets = np.eye(3) if kind == "class" else np.tri(3)[:, 1:]
    chances, hits = [x.filter(like="p_").to_numpy() @ sets for x in pair], sets[truth] > 0

    def auc(chance, kept):
        own = zip(chance[kept].T, hits[kept].T, strict=True)
        return np.mean([np.heaviside(p[hit, None] - p[~hit], 0.5).mean() for p, hit in own])

    gaps = [auc(chances[0], kept) - auc(chances[1], kept) for kept in ~np.eye(150, dtype=bool)]
    (a, ours), (b, theirs) = (estimates(rows, kind)["auc"] for rows in pair)
    assert a - b == pytest.approx(np.mean(gaps), abs=1e-4)
    assert np.linalg.norm(ours - theirs) == pytest.approx(149**0.5 * np.std(gaps), rel=0.03)


def test_visits_of_one_patient_count_as_a_cluster():
    rows, people = predictions("score"), np.arange(300) // 5
    errors = abs(rows["observed"] - rows["predicted"])
    mae, shares = estimates(rows, "score")["mae"]
    peer = sm.OLS(errors, np.ones(300)).fit(
        cov_type="cluster", cov_kwds={"groups": people}, use_t=True
    )
    found = infer(Sample.of(pd.Series([mae]), [people], [shares]), None)
    assert [found.low, found.high] == pytest.approx(peer.conf_int().iloc[0].tolist())


def test_overlapping_splits_get_nadeau_and_bengios_correction():
    values = pd.Series(np.random.default_rng(0).normal(0.3, 1, 10))
    t = values.mean() / np.sqrt((1 / 10 + 1 / 9) * values.var())
    assert infer(Sample(values), 1 / 9).p == pytest.approx(2 * stats.t.sf(abs(t), 9))


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_follows_its_definition(p):
    scaled = [(len(p) - rank) * x for rank, x in enumerate(sorted(p))]
    expected = [min(max(scaled[: sorted(p).index(x) + 1]), 1) for x in p]
    assert holm(np.array(p)) == pytest.approx(expected)


def test_holm_counts_an_undefined_p_value_as_one():
    assert holm(np.array([np.nan, 0.01])).tolist() == [1, 0.02]


def test_equal_methods_are_rarely_called_different_and_unequal_ones_usually():
    random = np.random.default_rng(0)
    equal = np.array([false_alarms.trial(random, 100, 10, False, "rmse") for _ in range(200)])
    unequal = np.array([false_alarms.trial(random, 300, 10, False, "rmse", 0.4) for _ in range(30)])
    assert (equal[:, 0] < 0.05).mean() <= 0.06 < 0.15 < (equal[:, 1] < 0.05).mean()
    assert (unequal[:, 0] < 0.05).mean() > 0.8
