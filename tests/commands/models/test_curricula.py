"""Curricula, cycles, and budgets of size and time."""

import numpy as np
import pandas as pd
import pytest

from helpers import FLAT, final, flat, visits


def test_under_a_budget_the_size_stays_flat_for_thirty_stages(run):
    result = run(
        flat(sizes=(900, 900)),
        FLAT,
        model="progressive",
        stream={"by": "batch", "stages": 30},
        training={"rounds": 2},
        strategies=["curvature", {"name": "prune", "budget": 300, "steps": 0}],
    )
    assert result.cycles["size"][2:].between(290, 300).all() and len(result.cycles) == 30
    assert final(result, "rmse") < 1.4  # The noise is 1, and the target's spread over 2.


def test_cumulative_keeps_all_its_curricula_and_static_only_its_last(run):
    """A curriculum's 25 rows cannot settle 60 weights, but ten curricula can.

    The target has no noise, which so few rows would fit under either method.
    """
    keys = {"model": "linear", "curriculum": {"size": 25}, "training": {"rounds": 10}}
    x = np.random.default_rng(0).normal(size=(550, 60))
    split = ["train"] * 250 + ["validation"] * 50 + ["test"] * 250
    table = pd.DataFrame(x).add_prefix("x")
    table = table.assign(y=x.sum(1), id=range(550), clinic=["a", "b"] * 275, split=split)
    kept, lost = (run(table, FLAT, strategies=[name], **keys) for name in ("cumulative", "static"))
    assert final(kept, "rmse") < 0.8 * final(lost, "rmse")


def test_the_wall_time_ends_training_and_the_run_says_so(run):
    result = run(visits(), model="progressive", training={"minutes": 1e-9})
    assert result.cycles["rounds"].tolist() == [1] and "ran out in stage 1" in result.notes[-1]
    assert final(result, "rmse") > 0


def test_bapc_is_the_mean_of_each_cycles_best_validation_accuracy(run):
    data = {"targets": ["state"], "kind": "class"}
    result = run(visits(300), data, model="progressive", training={"rounds": 1}, strategies=[])
    rows = result.metrics.query("split == 'validation' and site == 'all'").set_index("metric")
    own = rows.loc["accuracy"].query("stage.astype('str') == eval_stage")["value"]
    assert rows.loc["bapc", "value"] == pytest.approx(own.mean())
    assert rows.loc["max_accuracy", "value"] == pytest.approx(own.max())
