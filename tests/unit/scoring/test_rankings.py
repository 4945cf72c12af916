"""Rankings, agreement and thresholds, against closed forms and other libraries."""

import choix
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import helpers
from wardround.scoring import rankings
from wardround.scoring.agreement import agreement
from wardround.scoring.thresholds import fit_thresholds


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
    for level, alpha in ("nominal", 0.743), ("ordinal", 0.815), ("interval", 0.849):
        assert agreement(labels, level)["alpha"][0] == pytest.approx(alpha, abs=5e-4)


def test_thresholds_are_those_of_the_bayes_rule_whatever_the_origin_and_unit():
    random = np.random.default_rng(0)
    grade = random.choice(3, 50_000, p=[0.6, 0.3, 0.1])
    seen = grade + 0.8 * random.normal(size=len(grade))
    rows = np.column_stack([np.ones(len(grade)), 40 + 7 * seen, np.full(len(grade), 0.3), grade])
    logits = rows[:, :3] @ fit_thresholds(rows.T @ rows, np.bincount(grade))
    bayes = np.log([0.6, 0.3, 0.1]) + stats.norm.logpdf(seen[:, None], np.arange(3), 0.8)
    assert special.softmax(logits, 1) == pytest.approx(special.softmax(bayes, 1), abs=0.02)
