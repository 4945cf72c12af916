"""The baselines' solvers, against scikit-learn and closed forms."""

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.linear_model import MultiTaskLasso

import wardround
from wardround import InputError
from wardround.references import Rows
from wardround_strategies.baselines.mixed_effects import _own_part
from wardround_strategies.baselines.multi_task import Problem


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
