"""The default's algebra, against a Gaussian process, NumPy and scikit-learn."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.nn.functional import pad

import helpers
from wardround.learning.inputs.batch import Batch
from wardround.models import Basis, Linear
from wardround.outcomes.score import Squared
from wardround_strategies.default import posterior, totals
from wardround_strategies.default.combinations import Combinations
from wardround_strategies.default.design import Design
from wardround_strategies.default.discriminant import discriminant
from wardround_strategies.default.posterior import Fit, Normal, Responses
from wardround_strategies.default.prior import FREEDOM, Prior


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def batch(x):
    return Batch(x.float(), *[torch.ones(len(x), 1)] * 2, torch.zeros(len(x), 0))


def test_the_prior_that_is_chosen_maximises_the_marginal_likelihood(monkeypatch):
    monkeypatch.setattr(posterior, "ITERATIONS", 400)
    monkeypatch.setattr(posterior, "SETTLED", 0)
    x, design = random(40, 3), Design(network := helpers.network(Basis(), 3, Squared(1)), None)
    y = x[:, 0].abs() + x[:, 1] + random(40, seed=1) / 2
    phi = design.rows(network.first_weights, batch(x))
    prior = Prior.of(design.meanings(), network.shape.roles, gram := phi.T @ phi, 0)
    prior = Prior(**vars(prior) | {"single": prior.single[:0]})
    found = posterior.fit(Normal(gram, 40), prior, Responses(phi.T @ y[:, None], y @ y, 40), 1, {})
    # The Gaussian process form shares no algebra with the sums. The mean takes one example's worth.
    log_variance = found.variance.log().requires_grad_()
    kernel = torch.eye(40) + (phi * log_variance.exp()) @ phi.T
    evidence = -19.5 * (y @ torch.linalg.solve(kernel, y)).log() - kernel.logdet() / 2
    levels = FREEDOM**2 * (prior.tags.T @ torch.autograd.grad(evidence, log_variance)[0])
    torch.testing.assert_close(levels, found.levels, atol=1e-3, rtol=0)
    mode = found.variance * (phi.T @ torch.linalg.solve(kernel.detach(), y))
    torch.testing.assert_close(found.mean[:, 0], mode, atol=1e-6, rtol=0)


@given(st.integers(1, 40), st.sampled_from([3, 30, 300]), st.booleans())
def test_both_forms_of_the_solve_give_the_closed_form(rows, columns, by_rows):
    x, y, variance = random(rows, columns), random(rows, 2, seed=1), random(columns).exp()
    mean, determined = Normal(x.T @ x, 0 if by_rows else columns).solve(variance, x.T @ y)
    inverse = np.linalg.inv((x.T @ x + (1 / variance).diag()).numpy())
    assert mean.numpy() == pytest.approx(inverse @ (x.T @ y).numpy(), abs=1e-7)
    assert determined.numpy() == pytest.approx(np.diag(inverse @ (x.T @ x).numpy()), abs=1e-7)


@pytest.mark.parametrize("labels", [2, 4, 12])
def test_without_shrinkage_the_discriminant_is_scikit_learns(labels):
    label = torch.arange(600) % (labels + 1) % labels
    x = random(600, 5) + random(labels, 5, seed=1)[label]
    phi, y = pad(x, (1, 0), value=1), torch.eye(labels).double()[label]
    fit = Fit(*[torch.zeros(0)] * 2, torch.linalg.lstsq(phi, y).solution, torch.zeros(0))
    found = discriminant(phi.T @ phi, Responses(phi.T @ y, 600, 600), fit)
    peer = LinearDiscriminantAnalysis(solver="lsqr").fit(x, label).predict_proba(x)
    assert (phi @ found.logits).softmax(1).numpy() == pytest.approx(peer, abs=2e-3)
    fitted = pad(phi @ found.logits, (1, 0), value=1) @ found.linear
    assert fitted.numpy() == pytest.approx((phi @ fit.mean).numpy(), abs=1e-6)


def test_a_products_combination_does_not_depend_on_its_inputs_centres():
    x, meanings = random(500, 2), [("bias", ()), ("linear", (0,)), ("linear", (1,))]
    product = x[:, 0] * x[:, 1]
    for a, b in (0, 0), (2, -1):
        own = x + torch.tensor([a, b])
        phi = torch.column_stack([torch.ones(500), own, own.prod(1)])
        found = Combinations.of(phi.T @ phi, [*meanings, ("pair", (0, 1))], ["number"] * 2)
        combined = found.sums(phi.T).T
        assert np.corrcoef(combined[:, 3], product)[0, 1] > 0.99
        torch.testing.assert_close(found.gram(phi.T @ phi), combined.T @ combined)
        torch.testing.assert_close(phi @ found.coefficients(random(4, 3)), combined @ random(4, 3))


def test_a_narrowed_table_has_weights_that_give_its_columns_forecasts():
    network = helpers.network(Linear(), 5000, Squared(1))
    design, data = Design(network, torch.arange(0, 5000, 7)), batch(random(9, 5000))
    rows = design.rows(network.first_weights, data)
    coefficients = random(rows.shape[1], 1) / 50
    outputs = network.outputs(design.weights(coefficients), data)
    torch.testing.assert_close(outputs.double(), rows @ coefficients, atol=1e-4, rtol=0)


@given(st.permutations(range(6)), st.integers(1, 6))
def test_totals_follow_columns_that_come_go_and_move(order, count):
    x, y, keys = random(8, 4), random(8, 2), torch.tensor(order[:count])
    kept = {}
    totals.follow(kept, torch.arange(4), torch.tensor([10, 20]))
    totals.add(kept, {"gram/0": totals.triangle(x.T @ x), "moments": y.T @ x})
    totals.follow(kept, keys, torch.tensor([20, 30, 10]))
    x, y = pad(x, (0, 2))[:, keys], pad(y, (0, 1))[:, [1, 2, 0]]
    torch.testing.assert_close(totals.square(kept["_gram/0"]), x.T @ x)
    torch.testing.assert_close(kept["_moments"], y.T @ x)
