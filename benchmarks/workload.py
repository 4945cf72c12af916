"""The round that every contender runs: an MLP inputs-100-100-1, one epoch of SGD, FedAvg."""

import itertools
from dataclasses import dataclass

import numpy as np
import torch

from wardround.learning.network import Network
from wardround.learning.objectives import Squared
from wardround.models import MLP, Shape

ROWS, HELD_OUT, BATCH, HIDDEN = 160, 20, 32, (100, 100)


@dataclass(frozen=True)
class Workload:
    """Synthetic and standardised, so that no contender gains from scaling it."""

    sites: int
    inputs: int
    rounds: int
    unequal: bool = False

    @property
    def rate(self):
        return min(0.02, 2 / self.inputs)

    def site(self, number, split="train"):
        """One site's inputs and targets."""
        rows = ROWS if split == "train" else HELD_OUT
        if self.unequal and split == "train":
            rows = round(ROWS * 2 * (number + 0.5) / self.sites)
        random = np.random.default_rng([number, len(split)])
        x = random.standard_normal((rows, self.inputs), np.float32)
        y = x[:, :8].sum(1) / 3 + random.standard_normal(rows, np.float32) / 3
        return x, y

    def network(self):
        """Of plain torch layers, with the first weights that Wardround draws for seed 0."""
        shape = Shape(("number",) * self.inputs, (0,))
        ours = Network(MLP(HIDDEN), shape, Squared(1), 0, torch.device("cpu"))
        layers = []
        for inputs, outputs in itertools.pairwise((self.inputs, *HIDDEN, 1)):
            layers += [torch.nn.Linear(inputs, outputs), torch.nn.ReLU()]
        network = torch.nn.Sequential(*layers[:-1], torch.nn.Flatten(0))
        torch.nn.utils.vector_to_parameters(ours.first_weights, network.parameters())
        return network

    def test_rmse(self, network):
        parts = [self.site(number, "test") for number in range(self.sites)]
        x, y = (torch.from_numpy(np.concatenate(part)) for part in zip(*parts, strict=True))
        with torch.no_grad():
            return float((network(x) - y).square().mean().sqrt())


def loss(network, x, y):
    return torch.nn.functional.mse_loss(network(x), y) / 2
