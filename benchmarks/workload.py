"""The rounds that every contender runs: one epoch of SGD at each site, and FedAvg."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import nn

import wardround
from wardround.examples.arrays import Examples
from wardround.examples.survey import Survey
from wardround.forecasting.encoder import Encoder, build_network
from wardround.outcomes import outcome_of

ROWS, HELD_OUT, BATCH, HIDDEN = 160, 20, 32, [100, 100]
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Cohort:
    """A study's `data.source`. It has 160 training examples at an average site."""

    sites: int = 10
    inputs: int = 32
    unequal: bool = False
    visits: int = 1
    pictures: bool = False

    def table(self):
        sizes = {(n, x): self._size(n, x) for n in range(self.sites) for x in SPLITS}
        keys = pd.DataFrame(
            [x for x, n in sizes.items() for _ in range(n)], columns=["site", "split"]
        )
        keys = keys.assign(id=keys.index).loc[keys.index.repeat(self.visits)].reset_index(drop=True)
        random = np.random.default_rng(0)
        x = random.standard_normal((len(keys), self.inputs), np.float32)
        y = x[:, :8].sum(1) / 3 + random.standard_normal(len(x), np.float32) / 3
        if self.visits > 1:
            keys["time"] = (
                random.uniform(0.3, 1.7, (len(x) // self.visits, self.visits)).cumsum(1).ravel()
            )
            y = np.roll(y, 1)
        if self.pictures:
            keys["image"], y = keys.index, keys.index % 10
        return pd.concat(
            [keys.assign(y=y), pd.DataFrame(x).rename(columns="x{:06}".format)], axis=1
        )

    def images(self):
        """Each class has a faint pattern under its noise."""
        count, random = len(self.table()), np.random.default_rng(1)
        patterns = random.normal(0, 25, (10, 4, 4, 3)).repeat(8, 1).repeat(8, 2)
        noise = random.normal(128, 40, (count, 32, 32, 3))
        return (noise + patterns[np.arange(count) % 10]).clip(0, 255).astype(np.uint8)

    def _size(self, site, split):
        rows = round(ROWS * 2 * (site + 0.5) / self.sites) if self.unequal else ROWS
        return (rows if split == "train" else HELD_OUT) // max(self.visits - 1, 1)


@dataclass(frozen=True)
class Workload:
    cohort: Cohort
    rounds: int
    """Of the peers, after which the test errors are compared."""
    more: int
    """Further rounds in our second command."""
    peers: tuple = ("pfl", "flower")

    @property
    def rate(self):
        return min(0.02, 2 / max(self.cohort.inputs, 1))

    def keys(self):
        cohort = self.cohort
        data = {"source": {"name": "workload:Cohort"} | vars(cohort), "patient": "id"}
        data |= {"site": "site", "split": "split", "targets": ["y"]}
        model = {"name": "mlp", "hidden": HIDDEN}
        if cohort.pictures:
            data |= {"images": "image", "kind": "class"}
            model = {"name": "progressive", "output": "regenerated"}
        else:
            data["features"] = ["x*"]
        if cohort.visits > 1:
            data["time"], model = "time", {"name": "node"}
        training = {"rounds": self.rounds, "local_epochs": 1, "batch_size": BATCH, "augment": []}
        training |= {"optimizer": "sgd", "learning_rate": self.rate}
        keys = {"data": data, "model": model, "training": training, "stream": {"by": "none"}}
        return keys | {"strategies": []}

    @functools.cache  # noqa: B019
    def prepared(self):
        """For a peer: our first network, and each site's examples as we encode them."""
        scenario = wardround.check(wardround.Study(**self.keys())).portable()
        columns, study = scenario.columns, scenario.study
        outcome = outcome_of(columns, None, scenario.codebook)
        encoding = outcome.extended(
            Survey.total(outcome.survey_at(x, 1) for x in scenario.sites), True
        )
        outcome, model = (
            outcome_of(columns, encoding, scenario.codebook, True),
            study.architecture(),
        )
        network = build_network(model, outcome, 0, model.grown(encoding.shape(columns)))
        encoder = Encoder(outcome).over(scenario.sites, scenario.galleries)
        train = [encoder.batch(site.streams["train"][0]) for site in scenario.sites]
        test = encoder.batch(Examples.join([site.streams["test"][0] for site in scenario.sites]))
        return network, [*map(self._tensors, train)], self._tensors(test), encoding.units[0]

    def _tensors(self, batch):
        if self.cohort.pictures:
            return batch.galleries[0].load(batch.pictures[:, 0]).contiguous(), batch.truth[:, 0]
        if self.cohort.visits > 1:
            BATCHES.append(batch)
            rows = torch.arange(len(batch))
            return torch.stack([torch.full_like(rows, len(BATCHES) - 1), rows], 1), batch.truth[
                :, 0
            ]
        return batch.inputs, batch.truth[:, 0]

    def network(self):
        """With our first weights. Plain torch layers; but the NODE is our own module."""
        ours = self.prepared()[0]
        if self.cohort.visits > 1:
            return ByRows(ours.module)
        if self.cohort.pictures:
            network = convnet()
            for theirs, own in zip(*map(_matrices, (network, ours.module)), strict=True):
                theirs.detach().copy_(own)
            return network
        layers = []
        for inputs, outputs in itertools.pairwise((self.cohort.inputs, *HIDDEN, 1)):
            layers += [nn.Linear(inputs, outputs), nn.ReLU()]
        network = nn.Sequential(*layers[:-1], nn.Flatten(0))
        nn.utils.vector_to_parameters(ours.first_weights.clone(), network.parameters())
        return network

    @functools.cache  # noqa: B019
    def resident(self):
        """Flower's actors keep their data and model too, as ours do."""
        return self.network(), self.prepared()[1]

    def score(self, network):
        """On test examples: the RMSE in the table's units, or the accuracy."""
        _, _, (x, y), unit = self.prepared()
        with torch.no_grad():
            if self.cohort.pictures:
                return float((network.eval()(x).argmax(1) == y).float().mean())
            return float((network(x) - y).square().mean().sqrt() * unit)


BATCHES = []


class ByRows(nn.Module):
    """A model of histories, for a peer whose examples must be rows of a tensor."""

    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, rows):
        return self.module(BATCHES[int(rows[0, 0])][rows[:, 1]])[:, 0]


def convnet():
    """The progressive paper's Table 1."""

    def convolution(inputs, outputs):
        return (
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(),
        )

    return nn.Sequential(
        *convolution(3, 32), *convolution(32, 32), nn.MaxPool2d(2), nn.Dropout(0.25),
        *convolution(32, 64), *convolution(64, 64), nn.MaxPool2d(2), nn.Dropout(0.25),
        nn.Flatten(), nn.Linear(4096, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU(),
        nn.Dropout(0.5), nn.Linear(512, 10),
    )  # fmt: skip


def _matrices(module):
    return [x for x in module.parameters() if x.dim() > 1]


def loss(network, x, y):
    if y.is_floating_point():
        return nn.functional.mse_loss(network(x), y) / 2
    return nn.functional.cross_entropy(network(x), y)


WORKLOADS = {
    "10x32": Workload(Cohort(10), 40, 1000),
    "100x32": Workload(Cohort(100), 12, 250),
    "unequal": Workload(Cohort(100, unequal=True), 12, 250),
    "wide": Workload(Cohort(4, 120_000), 8, 30),
    "node": Workload(Cohort(10, 8, visits=5), 15, 150, ("pfl",)),
    "convnet": Workload(Cohort(4, 0, pictures=True), 8, 12, ("pfl",)),
}
