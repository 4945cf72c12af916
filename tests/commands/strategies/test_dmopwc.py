"""Whole runs, held to equation 6 of the paper and to scikit-learn's lasso."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Lasso, MultiTaskLasso

from helpers import FLAT, SEEN, contents, flat, spy, standardised, visits, weights

LAMBDAS = {"ewc": 3.0, "l21": 0.03, "l1": 0.01, "time_order": 0.2}
FULL_BATCH = {"local_steps": 1, "batch_size": 1000}
INPUTS = [f"x{i}" for i in range(8)]


def forward(named, x):
    hidden = (x @ named["hidden.0.weight"].T + named["hidden.0.bias"]).tanh()
    return (hidden @ named["output.weight"].T + named["output.bias"])[:, 0]


def two_stages(run, lambdas, **training):
    """The weights after each stage, and the second stage's objective as the paper prints it."""
    table = flat((20, 30, 50)).assign(wave=lambda t: t["id"] % 2)
    method = {"name": "dmopwc", "horizon": 4, "accumulate": False} | lambdas
    run(
        table,
        FLAT,
        stream={"by": "batch", "batch": "wave"},
        model={"name": "mlp", "hidden": [4], "activation": "tanh"},
        training=FULL_BATCH | training,
        strategies=[method, spy()],
    )
    layout, (previous, last) = SEEN["servers"][0].layout, (s.weights for s in SEEN["servers"])
    old, new = ([site.data for site in SEEN["sites"] if site.stage == t] for t in (1, 2))
    x_old, x, y = (
        torch.cat(p)
        for p in ([d.inputs for d in old], [d.inputs for d in new], [d.truth[:, 0] for d in new])
    )
    jacobian = torch.autograd.functional.jacobian(
        lambda w: forward(layout.split(w), x_old), previous
    )
    fisher = jacobian.square().mean(0)

    def objective(w):
        named, change = layout.split(w), (w - previous) ** 2
        matrices = named["hidden.0.weight"], named["output.weight"]
        return (
            (forward(named, x) - y).square().mean() / 2
            + lambdas["ewc"] / 2 * (fisher * change).sum()
            + lambdas["l21"] * sum(matrix.norm(dim=0).sum() for matrix in matrices)
            + lambdas["l1"] * sum(matrix.abs().sum() for matrix in matrices)
            + lambdas["time_order"] * 2 / 4 * change.sum()
        )

    return previous, last, objective


def slope(objective, w):
    leaf = w.clone().requires_grad_()
    return torch.autograd.grad(objective(leaf), leaf)[0]


@pytest.mark.parametrize("off", [None, *LAMBDAS])
def test_training_ends_at_a_minimum_of_the_papers_objective(run, off):
    lambdas = LAMBDAS | ({off: 0.0} if off else {})
    _, last, objective = two_stages(run, lambdas, rounds=300, learning_rate=0.3)
    assert slope(objective, last)[last != 0].abs().max() < 2e-4
    assert (last == 0).any()
    for nudge in 0.01 * torch.eye(len(last))[last == 0]:
        assert min(objective(last + nudge), objective(last - nudge)) > objective(last) - 1e-7


def test_a_small_step_is_a_gradient_step_on_the_papers_objective(run):
    previous, last, objective = two_stages(run, LAMBDAS, rounds=1, learning_rate=0.01)
    smooth = previous.abs() > 0.02
    step = (previous - last) / 0.01
    assert step[smooth] == pytest.approx(slope(objective, previous)[smooth], rel=0.05, abs=1e-4)


def test_a_huge_pull_holds_the_weights_still_instead_of_diverging(run):
    lambdas = LAMBDAS | {"ewc": 1e9, "time_order": 1e9}
    previous, last, _ = two_stages(run, lambdas, rounds=5, learning_rate=0.1)
    assert last == pytest.approx(previous, abs=1e-5)


@pytest.mark.parametrize(
    "training, tolerance",
    [
        (FULL_BATCH | {"rounds": 150, "learning_rate": 0.3}, 1e-5),
        (
            {
                "local_epochs": 1,
                "batch_size": 10,
                "rounds": 200,
                "learning_rate": 0.02,
                "schedule": "cosine",
            },
            5e-3,
        ),
        (
            FULL_BATCH
            | {
                "local_steps": 3,
                "momentum": 0.5,
                "rounds": 150,
                "learning_rate": 0.05,
                "schedule": "cosine",
            },
            5e-3,
        ),
        (
            FULL_BATCH
            | {"optimizer": "adam", "rounds": 300, "learning_rate": 0.03, "schedule": "cosine"},
            5e-3,
        ),
    ],
    ids=["one step", "unequal epochs", "momentum", "adam"],
)
def test_a_sparse_linear_model_across_sites_reaches_the_pooled_lasso(run, training, tolerance):
    table, method = flat(), {"name": "dmopwc", "l1": 0.08, "l21": 0}
    ours = weights(run(table, FLAT, model="linear", training=training, strategies=[method]))
    lasso = Lasso(0.08, tol=1e-12).fit(standardised(table, INPUTS), standardised(table, "y"))
    assert ours["output.weight"][0] == pytest.approx(lasso.coef_, abs=tolerance)
    assert list(ours["output.weight"][0] == 0) == list(lasso.coef_ == 0)
    assert (lasso.coef_ == 0).sum() >= 3


def test_the_l21_norm_drops_the_inputs_that_the_multi_task_lasso_drops(run):
    table, method = flat(targets=2), {"name": "sparsity", "l1": 0, "l21": 0.12}
    training = FULL_BATCH | {"rounds": 150, "learning_rate": 0.3}
    data = FLAT | {"targets": ["y", "z"]}
    ours = weights(run(table, data, model="linear", training=training, strategies=[method]))
    x, y = standardised(table, INPUTS), standardised(table, ["y", "z"])
    expected = MultiTaskLasso(0.12, tol=1e-12).fit(x, y).coef_
    assert ours["output.weight"] == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(ours["output.weight"] == 0, expected == 0)


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw"])
def test_sparsity_leaves_a_working_network_under_every_optimiser(run, optimizer):
    training = {"optimizer": optimizer, "rounds": 40}
    errors = run(flat(), FLAT, model="mlp", strategies=["dmopwc"], training=training).summary
    assert errors["model"][0] < 0.75 * errors["constant"][0]


def test_accumulated_ewc_is_exact_where_the_curvature_is_diagonal(run):
    """A model with only a bias must end at the mean of all stages' rows."""
    table = flat().assign(wave=lambda t: t["id"] % 3, y=lambda t: t["y"] + 5 * (t["id"] % 3))
    result = run(
        table,
        FLAT | {"features": []},
        stream={"by": "batch", "batch": "wave"},
        model="linear",
        training=FULL_BATCH | {"rounds": 30, "learning_rate": 0.9},
        strategies=["ewc"],
    )
    mean = table.loc[table["split"] == "train", "y"].mean()
    assert result.predictions["predicted"].to_numpy() == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize(
    "method",
    [
        {"name": "dmopwc"} | dict.fromkeys(LAMBDAS, 0),
        {"name": "ewc", "strength": 0},
        {"name": "time-order", "strength": 0},
        {"name": "sparsity", "l1": 0, "l21": 0},
    ],
    ids=lambda method: method["name"],
)
def test_at_strength_zero_a_method_is_fedavg(run, method):
    ours, plain = (run(visits(), strategies=s).folder for s in ([method], []))
    assert contents(ours, ["model.safetensors"]) == contents(plain, ["model.safetensors"])
