"""Comparisons and classes on Ray."""

import pytest

from helpers import final, weights
from helpers.graders import ITEMS, PAIRS


def test_sites_with_only_comparisons_and_only_classes_run_dmopwc_on_both_engines(learn):
    table = ITEMS.assign(
        grade=ITEMS["grade"].where((ITEMS["split"] != "train") | (ITEMS["clinic"] == "b"))
    )
    pairs = PAIRS[PAIRS["first"].isin(ITEMS.query("clinic == 'a'")["item"])]
    keys = {"strategies": ["dmopwc"], "stream": {"by": "batch", "stages": 3}}
    local, ray = (
        learn(table, {"comparisons": pairs}, engine={"name": x}, **keys) for x in ("local", "ray")
    )
    assert min(final(local, "auc", site) for site in "ab") > 0.9
    assert (abs(weights(local)["heads.weight"]).max(1)[[0, 1]] > 0.05).all()
    for name, value in weights(local).items():
        assert weights(ray)[name] == pytest.approx(value, abs=1e-4)
