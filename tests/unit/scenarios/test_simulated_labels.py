"""The labels that simulated graders give."""

import numpy as np
import pytest
from scipy import stats

import wardround
from helpers.graders import DATA, ITEMS
from wardround.study.label_keys import Graders
from wardround_scenarios.graders.simulated import Panel


def simulated(**labels):
    data = DATA | {"table": ITEMS, "site": None}
    return wardround.Study(
        data=data, sites={"count": 1}, graders={"bias": 0, "noise": 0.01}, labels=labels
    )


def test_the_experiments_draw_their_labels_as_the_paper_does():
    a = wardround.check(simulated(share=0.6, balanced=True, items=12)).labels
    assert a.grades["value"].value_counts().tolist() == [12] * 3 and len(a.comparisons) == 3 * 66
    assert set(a.comparisons["first"]) | set(a.comparisons["second"]) == set(a.grades["item"])
    b = wardround.check(simulated(count=30)).labels
    assert len(b.grades) == len(b.comparisons) == 30 and b.grades["item"].nunique() == 10
    assert set(b.items["split"][b.comparisons["first"]]) == {"train"}


def test_a_graders_bias_moves_class_labels_and_not_comparisons():
    truth = np.tile([2.0, 3.0], 4000)
    panel = Panel(Graders(count=20, noise=0.7, bias=0.5), 0, "a", truth, 5)
    means = panel.classify(np.arange(len(truth))).groupby("grader")["value"].mean()
    wins = panel.compare(np.arange(len(truth)).reshape(-1, 2)).groupby("grader")["win"].mean()
    assert 0.3 < means.std() < 0.7
    assert wins.tolist() == pytest.approx([stats.norm.cdf(-1 / (0.7 * 2**0.5))] * 20, abs=0.025)
