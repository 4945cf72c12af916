import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import helpers
from wardround.learning.inputs.batch import Batch
from wardround.learning.training import batches, loop
from wardround.learning.training.optimisers import Optimiser, Settings
from wardround.learning.training.proximal import Regulariser
from wardround.models import MLP, Linear
from wardround.outcomes.score import Squared

CPU = torch.device("cpu")
SITES = [range(23), range(23, 33), range(33, 36)]


def examples():
    torch.manual_seed(0)
    return Batch(
        torch.randn(36, 4),
        torch.randn(36, 2),
        (torch.rand(36, 2) > 0.2).float(),
        torch.zeros(36, 0),
    )


@pytest.mark.parametrize(
    "settings, peer",
    [
        (Settings("sgd", 0.1), lambda p: torch.optim.SGD(p, 0.1)),
        (
            Settings("sgd", 0.1, 0.8, 0.05),
            lambda p: torch.optim.SGD(p, 0.1, 0.8, weight_decay=0.05),
        ),
        (Settings("sgd", 0.1, clip=0.5), lambda p: torch.optim.SGD(p, 0.1)),
        (
            Settings("adam", 0.01, weight_decay=0.1),
            lambda p: torch.optim.Adam(p, 0.01, weight_decay=0.1),
        ),
        (
            Settings("adamw", 0.01, weight_decay=0.1),
            lambda p: torch.optim.AdamW(p, 0.01, weight_decay=0.1),
        ),
    ],
)
def test_stacked_sites_of_unequal_size_train_as_torch_trains_each_alone(settings, peer):
    data, network = examples(), helpers.network(MLP((6,), "tanh", skip=True), 4, Squared(2))
    start = torch.randn(network.layout.size) / 2
    drawn = [batches.draw(rows, 5, np.random.default_rng(0), 2, None) for rows in SITES]
    timetable, none = batches.Timetable.of(drawn, CPU), Regulariser([], network.layout)
    stacked = loop.train(network, start, data, timetable, Optimiser(settings, none), none).weights

    for own, ours in zip(drawn, stacked, strict=True):
        parts = [part.clone().requires_grad_() for part in network.layout.split(start).values()]
        (w1, b1, w2, b2, skip), optimiser = parts, peer(parts)
        for rows in own:
            batch = data[torch.tensor(rows[rows >= 0])]
            error = (
                (batch.inputs @ w1.T + b1).tanh() @ w2.T + b2 + batch.inputs @ skip.T - batch.truth
            )
            optimiser.zero_grad()
            ((error**2 * batch.measured).sum(1).mean() / 2).backward()
            if settings.clip:
                torch.nn.utils.clip_grad_norm_(parts, settings.clip)
            optimiser.step()
        torch.testing.assert_close(ours, torch.cat([part.detach().flatten() for part in parts]))


@given(st.integers(1, 40), st.integers(1, 12), st.integers(1, 4))
def test_an_epoch_takes_each_row_once_and_counted_steps_are_full(count, size, number):
    rows, random = range(7, 7 + count), np.random.default_rng(0)
    epochs = batches.draw(rows, size, random, number, None)
    assert sorted(epochs[epochs >= 0]) == sorted([*rows] * number)
    steps = batches.draw(rows, size, random, None, number)
    assert steps.shape == (number, min(size, count))
    assert set(steps.ravel()) <= set(rows)


def test_sharpness_of_a_linear_model_is_the_top_eigenvalue_of_its_inputs():
    data = examples()
    data = Batch(
        data.inputs * torch.tensor([4.0, 1, 1, 1]), data.truth[:, :1], torch.ones(36, 1), data.start
    )
    network = helpers.network(Linear(), 4, Squared(1))
    drawn = [batches.draw(rows, 99, np.random.default_rng(0), None, 1) for rows in SITES]
    found = loop.sharpness(network, network.first_weights, data, batches.Timetable.of(drawn, CPU))
    for rows, value in zip(SITES, found, strict=True):
        x = np.column_stack([data.inputs[rows], np.ones(len(rows))])
        assert value == pytest.approx(np.linalg.eigvalsh(x.T @ x / len(x))[-1], rel=0.01)
