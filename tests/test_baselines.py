import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import minimize
from sklearn.linear_model import Lasso, MultiTaskLasso, Ridge

import wardround
from helpers import (
    FLAT,
    SEEN,
    contents,
    final,
    flat,
    spy,
    standardised,
    visits,
    weights,
    write_study,
)
from wardround import InputError
from wardround.references import Rows
from wardround.runs.folder import storage
from wardround_strategies.baselines.mixed_effects import _own_part
from wardround_strategies.baselines.multi_task import Problem

INPUTS = [f"x{i}" for i in range(8)]
GRADE = {"targets": ["grade"], "kind": "grade"}
LEARNERS = ["ridge", "lasso", "boosting", "dictionary", "site-only", "pooled", "cumulative"]


@pytest.mark.parametrize("method", [*LEARNERS, "mixed-effects", "l21", "cfsgl"])
def test_each_beats_the_last_value_without_a_look_at_test_patients(run, method):
    table = visits(150)
    result = run(table, strategies=[method], training={})
    assert final(result, "rmse") < 0.8 * final(result, "last_value_rmse")
    assert 0.75 < final(result, "coverage") <= 1
    changed = table.assign(
        score=table["score"].mask(table["id"].isin(result.predictions["patient"]), 0)
    )
    again = run(changed, strategies=[method], training={})
    assert contents(again.folder, ["model.safetensors"]) == contents(
        result.folder, ["model.safetensors"]
    )


@pytest.mark.parametrize("method", LEARNERS)
def test_each_forecasts_grades(run, method):
    result = run(visits(200), GRADE, strategies=[method])
    assert result.predictions.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1)
    assert final(result, "auc") > 0.85


@pytest.mark.parametrize(
    "data, metrics", [({}, ["rmse", "mae"]), (GRADE, ["accuracy", "kappa", "auc"])]
)
def test_the_last_value_method_is_the_last_value_forecast(run, data, metrics):
    result = run(visits(), data, strategies=["last-value"], task={"from_last_value": False})
    for metric in metrics:
        assert final(result, metric) == pytest.approx(final(result, f"last_value_{metric}"))


@pytest.mark.parametrize("name, peer", [("ridge", Ridge(0.05 * 240)), ("lasso", Lasso(0.05))])
def test_linear_baselines_are_scikit_learns_on_the_pooled_rows(run, name, peer):
    ours = weights(run(flat(), FLAT, strategies=[{"name": name, "alpha": 0.05}]))["0/weight"][0]
    expected = peer.fit(standardised(flat(), INPUTS), standardised(flat(), "y")).coef_
    assert ours == pytest.approx(expected, abs=1e-4)


def problem(tasks):
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 4)).astype(np.float32)
    y = x[:, :2] @ random.normal(1, 0.3, size=(2, tasks)) + random.normal(size=(30, tasks))
    blank, stage = np.zeros(30 * tasks), np.repeat(np.arange(tasks), 30)
    rows = Rows(
        np.tile(x, (tasks, 1)),
        (),
        y.T.ravel(),
        blank,
        blank,
        None,
        False,
        stage,
        blank,
        blank,
        blank,
    )
    return x, y, Problem(rows, np.arange(tasks), np.arange(30 * tasks))


def test_l21_is_the_multi_task_lasso_where_tasks_share_their_rows():
    x, y, ours = problem(3)
    expected = MultiTaskLasso(0.15 * 3, tol=1e-6).fit(x, y).coef_
    assert ours.solve(0.15, (0, 0), None, 1e-5) == pytest.approx(expected, abs=1e-4)


def test_cfsgl_minimises_its_objective():
    x, y, ours = problem(4)
    x, y = x - x.mean(0), y - y.mean(0)

    def objective(w, smooth=0.0):
        w = w.reshape(4, 4)
        sizes = [(w**2).sum(0), (0.3 * w) ** 2, (0.5 * np.diff(w, axis=0)) ** 2]
        return ((x @ w.T - y) ** 2).mean() / 2 + 0.05 * sum(
            np.sqrt(s + smooth).sum() for s in sizes
        )

    found, peer = (
        ours.solve(0.05, (0.3, 0.5), None, 1e-5),
        minimize(objective, np.zeros(16), (1e-9,)),
    )
    assert objective(found) <= objective(peer.x) + 1e-6
    assert found.ravel() == pytest.approx(peer.x, abs=0.01)


def test_a_patients_own_part_is_the_gaussian_conditional_mean_given_earlier_visits():
    z, residual = (
        np.column_stack([np.ones(7), [0, 1, 3, 4, 0, 2, 5]]),
        np.array([1, 2, np.nan, 9, -1, 0, 7]),
    )
    covariance = np.array([[2, 0.3], [0.3, 0.5]])
    ours = _own_part(z, residual, np.array([0, 0, 0, 0, 1, 1, 1]), covariance)
    for visit, earlier in (3, [0, 1]), (6, [4, 5]):
        joint = z[earlier] @ covariance @ z[earlier].T + np.eye(2)
        assert ours[visit] == pytest.approx(
            z[visit] @ covariance @ z[earlier].T @ np.linalg.solve(joint, residual[earlier])
        )
    assert ours[[0, 4]] == pytest.approx(0)


def test_site_only_gives_each_site_the_run_that_it_would_have_had_alone(run):
    table = visits()
    together = run(table, strategies=["site-only", "default"]).predictions
    alone = pd.concat(run(rows).predictions for _, rows in table.groupby("clinic"))
    assert together["predicted"].to_numpy() == pytest.approx(alone["predicted"], rel=1e-6)


def test_pooled_and_cumulative_rearrange_the_training_examples(run):
    counts = wardround.check(run(visits()).study).counts.groupby("stage")["train"].sum()
    for names, expected in (["pooled"], [counts.sum()]), (["cumulative"], counts.cumsum().tolist()):
        run(visits(), strategies=[*names, spy()])
        assert [server.examples for server in SEEN["servers"]] == expected
        assert len(SEEN["servers"][-1].sites) == (1 if names == ["pooled"] else 3)


def test_cumulative_starts_each_stage_afresh(run):
    training = {"rounds": 1, "local_steps": 1, "batch_size": 999, "learning_rate": 0.1}
    run(visits(), strategies=["cumulative", spy()], model="linear", training=training)
    x, y = (
        torch.cat([getattr(site.data, part) for site in SEEN["sites"][-3:]])
        for part in ("inputs", "truth")
    )
    torch.testing.assert_close(SEEN["servers"][-1].weights[:-1], 0.1 * (x * y).mean(0))


@pytest.mark.parametrize("method", [["site-only", "dmopwc"], ["ridge", "cumulative"]], ids=str)
def test_references_resume_to_the_same_bytes(tmp_path, monkeypatch, method):
    study, save = write_study(tmp_path, visits(), GRADE, strategies=method), storage.save_checkpoint
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "save_checkpoint", lambda *arguments: save(*arguments) or 1 / 0)
        wardround.run(study, tmp_path / "broken")
    assert contents(wardround.resume(tmp_path / "broken").folder) == contents(
        wardround.run(study, tmp_path / "whole").folder
    )


@pytest.mark.parametrize(
    "strategies, message",
    [
        (["ridge", "ewc"], "stands alone"),
        (["pooled", "site-only"], "cannot be joined"),
        (["l21"], "for scores"),
    ],
)
def test_senseless_methods_are_refused(strategies, message):
    with pytest.raises(InputError, match=message):
        wardround.load_study("pbc", {"strategies": strategies, "data.kind": "grade"})
