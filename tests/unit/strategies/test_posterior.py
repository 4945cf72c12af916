"""The default's choice of prior, against a Gaussian process."""

import torch

import helpers
from wardround.learning.curvature import gauss_newton
from wardround.learning.inputs.batch import Batch
from wardround.models import Basis
from wardround.outcomes.score import Squared
from wardround_strategies.default import posterior


def test_the_prior_that_is_chosen_maximises_the_marginal_likelihood(monkeypatch):
    monkeypatch.setattr(posterior, "ITERATIONS", 200)
    torch.manual_seed(0)
    x = torch.randn(40, 3)
    y, network = (
        x[:, :1].abs() + x[:, 1:2] + torch.randn(40, 1) / 2,
        helpers.network(Basis(), 3, Squared(1)),
    )
    data, zero = (
        Batch(x, y, torch.ones(40, 1), torch.zeros(40, 0)),
        torch.zeros(network.layout.size),
    )
    phi, y = next(gauss_newton.jacobians(network, zero, data))[0].double(), y[:, 0].double()
    (block,) = posterior.blocks_of(network)
    variance, mode = posterior._fit(block, phi.T @ phi, phi.T @ y, (torch.tensor(40), y @ y), 1)
    # The Gaussian process form shares no algebra with the sums of curvature.
    log_variance = variance.log().requires_grad_()
    kernel = torch.eye(40) + (phi * log_variance.exp()) @ phi.T
    evidence = -20 * (y @ torch.linalg.solve(kernel, y)).log() - kernel.logdet() / 2
    levels = block.freedom**2 * (block.tags.T @ torch.autograd.grad(evidence, log_variance)[0])
    torch.testing.assert_close(block.base + block.tags @ levels, variance.log(), atol=1e-3, rtol=0)
    torch.testing.assert_close(mode, variance * (phi.T @ torch.linalg.solve(kernel.detach(), y)))
