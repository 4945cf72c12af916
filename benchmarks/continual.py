"""EWC, SI, LwF and replay on one site, beside Avalanche's.

    python benchmarks/continual.py accuracy [--seeds 5]
    python benchmarks/continual.py speed [--repeats 3]

The images are scikit-learn's 1,797 handwritten digits, with the pixels shuffled anew in each of
three experiences. Both sides get the same scaled inputs, network, first weights and rate.

`accuracy` also gives Avalanche our batches, and runs it twice: with its own conventions, and with
ours. Strengths are converted by formula, and none is fitted. `speed` leaves Avalanche its own
loaders and conventions. Both sides take as many steps, on batches of the same size; ours is timed
as a whole `wardround.run`, with its scoring and report, and Avalanche's is its training alone.
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pandas as pd
import torch
from avalanche.benchmarks import AvalancheDataset, benchmark_from_datasets
from avalanche.benchmarks.utils.data_loader import ReplayDataLoader
from avalanche.training import Naive, ReservoirSamplingBuffer
from avalanche.training.plugins import (
    EvaluationPlugin,
    EWCPlugin,
    LwFPlugin,
    ReplayPlugin,
    SupervisedPlugin,
    SynapticIntelligencePlugin,
)
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import wardround
from wardround.learning.network import seeded
from wardround.learning.training import batches
from wardround.models import MLP, Shape

EPOCHS, TIMED_EPOCHS, RATE, BATCH = 10, 30, 0.1, 32
LAMBDA, HEAT, DAMPING = 100, 2, 0.1
MEMORY = 6 * BATCH
"""Whole batches, or Avalanche would replay a short one in each pass over its memory."""


class OurFisher(EWCPlugin):
    """Squares each example's gradient, at a label drawn from the model."""

    def compute_importances(self, model, criterion, optimizer, dataset, device, batch_size, **keys):
        def drawn(outputs, labels):
            return criterion(outputs, torch.multinomial(outputs.softmax(1), 1)[:, 0])

        return super().compute_importances(model, drawn, optimizer, dataset, device, 1, **keys)


class OurPath(SynapticIntelligencePlugin):
    """Sums the loss's gradient without the penalty's, and counts a negative sum as none."""

    def after_training_iteration(self, strategy, **keys):
        anchor, importance = self.ewc_data
        for name, weights in strategy.model.named_parameters():
            away = self.syn_data["old_theta"][name].data - anchor[name].data
            weights.grad -= (self.si_lambda[0] * importance[name].data * away).view_as(weights)
        super().after_training_iteration(strategy, **keys)

    def after_training_exp(self, strategy, **keys):
        for path in self.syn_data["trajectory"].values():
            path.data.clamp_(max=0)  # Avalanche keeps it with the opposite sign.
        super().after_training_exp(strategy, **keys)


class OurPathUncapped(OurPath):
    """Avalanche's fixed cap binds for most weights here, and so hides the importances."""

    def after_training_exp(self, strategy, **keys):
        super().after_training_exp(strategy, **keys)
        for name, total in self.syn_data["cum_trajectory"].items():
            self.ewc_data[1][name].data = -total.data


class OurSum(ReplayPlugin):
    """Adds the new batch's mean loss and the old one's, instead of taking the mean of both."""

    def before_backward(self, strategy, **keys):
        if strategy.clock.train_exp_counter:
            losses = cross_entropy(strategy.mb_output, strategy.mb_y, reduction="none")
            strategy.loss = losses[:-BATCH].mean() + losses[-BATCH:].mean()


class GivenBatches(SupervisedPlugin):
    """Takes the rows `[steps, size]` of each experience in place of shuffled ones.

    Once there is a memory, replay makes its own batches.
    """

    def __init__(self, rows):
        super().__init__()
        self.rows = rows

    def before_training_epoch(self, strategy, **keys):
        if not isinstance(strategy.dataloader, ReplayDataLoader):
            epochs = np.split(self.rows[strategy.clock.train_exp_counter], strategy.train_epochs)
            steps = [rows[rows >= 0].tolist() for rows in epochs[strategy.clock.train_exp_epochs]]
            strategy.dataloader = DataLoader(strategy.adapted_dataset, batch_sampler=steps)


METHODS = {  # Our strategy; Avalanche's plug-in with its own conventions; and with ours.
    "fine-tune": ({"name": "fine-tune"}, SupervisedPlugin, None),
    "ewc": (
        # Near a minimum, a batch's squared gradient is about an example's over the batch size.
        {"name": "online-ewc", "strength": 2 * LAMBDA / BATCH, "decay": 1},
        lambda: EWCPlugin(LAMBDA, "online", decay_factor=1),
        lambda: OurFisher(LAMBDA / BATCH, "online", decay_factor=1),
    ),
    "si": (
        {"name": "si", "strength": LAMBDA / 2, "damping": DAMPING, "cap": 0.001},
        lambda: SynapticIntelligencePlugin(LAMBDA, DAMPING),
        lambda: OurPath(LAMBDA, DAMPING),
    ),
    "si, no cap": (
        {"name": "si", "strength": 0.3, "damping": DAMPING},
        None,
        lambda: OurPathUncapped(2 * 0.3, DAMPING),
    ),
    "lwf": (
        {"name": "lwf", "strength": 1 / HEAT**2, "temperature": HEAT},
        lambda: LwFPlugin(1, HEAT),
        None,
    ),
    "replay": (
        {"name": "replay", "memory": MEMORY, "batch_size": BATCH},
        lambda: ReplayPlugin(MEMORY),
        lambda: OurSum(MEMORY, storage_policy=ReservoirSamplingBuffer(MEMORY)),
    ),
}


@dataclass
class Outcome:
    accuracy: float
    forecasts: np.ndarray
    """The final model's probabilities, for the test images of all experiences."""
    seconds: float
    rows: list[np.ndarray] | None = None
    """Of our run: each experience's batches."""

    def distance(self, other):
        """The mean share of probability on which two models disagree."""
        return abs(self.forecasts - other.forecasts).sum(1).mean() / 2


def permuted_digits():
    x, y = map(torch.tensor, load_digits(return_X_y=True))
    orders = [torch.randperm(64, generator=torch.Generator().manual_seed(i)) for i in range(3)]
    parts = {"train": slice(1400), "test": slice(1400, None)}
    return benchmark_from_datasets(
        **{
            name: [
                AvalancheDataset([TensorDataset(x[rows][:, o].float(), y[rows])]) for o in orders
            ]
            for name, rows in parts.items()
        }
    )


@torch.no_grad()
def copied_weights(model, target, excluded):
    """On a CPU, Avalanche 0.6 keeps views here, so each step seems nil and its SI does nothing."""
    for name, parameter in SynapticIntelligencePlugin.allowed_parameters(model, excluded):
        target[name].data = parameter.detach().flatten().clone()


def study(name, seed, epochs):
    data = {"source": {"name": "avalanche", "benchmark": f"{__name__}:permuted_digits"}}
    data["bounds"] = {f"x{i:06}": (-16, 32) for i in range(64)}  # One scale for every pixel.
    return wardround.Study(
        seed=seed,
        data=data,
        sites={"count": 1},
        model={"name": "mlp", "hidden": [100]},
        training={"rounds": 1, "local_epochs": epochs, "batch_size": BATCH, "learning_rate": RATE},
        strategies=[METHODS[name][0]],
        engine={"device": "cpu"},
    )


def ours(name, seed, epochs=EPOCHS):
    chosen, rows, draw = study(name, seed, epochs), [], batches.draw

    def noted(*plan):
        rows.append(draw(*plan))
        return rows[-1]

    with tempfile.TemporaryDirectory() as out, mock.patch.object(batches, "draw", noted):
        began = time.perf_counter()
        result = wardround.run(chosen, out, progress=False)
        seconds, found = time.perf_counter() - began, result.predictions
    accuracy = (found["observed"] == found["predicted"]).mean()
    return Outcome(accuracy, found.filter(regex="^p_").to_numpy(), seconds, rows)


@mock.patch.object(SynapticIntelligencePlugin, "extract_weights", staticmethod(copied_weights))
def theirs(name, seed, epochs=EPOCHS, rows=None, matched=False):
    _, plain, like_ours = METHODS[name]
    scenario = wardround.check(study(name, seed, epochs))
    benchmark = scenario.benchmark("all")
    with seeded(torch.device("cpu"), seed, "first weights"):
        model = MLP((100,)).build(Shape(("number",) * 64, (0,) * 10))
    torch.manual_seed(seed)
    plugin = like_ours() if matched and like_ours else plain()
    learner = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), RATE),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=BATCH,
        train_epochs=epochs,
        evaluator=EvaluationPlugin(loggers=[]),
        plugins=[plugin, GivenBatches(rows)] if rows else [plugin],
    )
    began = time.perf_counter()
    for experience in benchmark.train_stream:
        learner.train(experience)
    seconds = time.perf_counter() - began
    tests = [next(iter(DataLoader(part.dataset, 10_000))) for part in benchmark.test_stream]
    places = np.concatenate([part.examples.rows for part in benchmark.test_stream])
    order = scenario.index["patient"].to_numpy(int)[places].argsort()  # As in our predictions.
    x, y, _ = (torch.cat(column)[order] for column in zip(*tests, strict=True))
    forecasts = model(x).softmax(1).detach().numpy()
    return Outcome((forecasts.argmax(1) == y.numpy()).mean(), forecasts, seconds)


def accuracy(seeds):
    """Means and standard deviations over the seeds."""
    print("| method | ours | Avalanche, our conventions | difference | Avalanche, its own |")
    print("| --- " * 5 + "|")
    for name, (_, plain, like_ours) in METHODS.items():
        found = []
        for seed in range(seeds):
            own = ours(name, seed)
            same = theirs(name, seed, rows=own.rows, matched=True).accuracy
            other = theirs(name, seed, rows=own.rows).accuracy if plain and like_ours else same
            found.append((own.accuracy, same, own.accuracy - same, other))
        cells = [f"{x.mean():z.3f} ± {x.std():.3f}" for _, x in pd.DataFrame(found).items()]
        print(f"| {name} | {' | '.join(cells[:3])} | {cells[3] if plain else ''} |", flush=True)


def speed(repeats):
    """The sides take turns, after a short run that loads their libraries. Medians are shown."""
    print("| method | ours | Avalanche | speed over Avalanche |")
    print("| --- " * 4 + "|")
    for name in ("ewc", "replay"):
        turns = [
            [side(name, seed, epochs).seconds for side in (ours, theirs)]
            for seed, epochs in enumerate([1] + [TIMED_EPOCHS] * repeats)
        ]
        own, other = np.median(turns[1:], axis=0)
        print(f"| {name} | {own:.2f} s | {other:.2f} s | {other / own:.1f} x |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    modes = parser.add_subparsers(dest="mode", required=True)
    modes.add_parser("accuracy").add_argument("--seeds", type=int, default=5)
    modes.add_parser("speed").add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "No loggers specified")
    if given.mode == "accuracy":
        accuracy(given.seeds)
    else:
        speed(given.repeats)


if __name__ == "__main__":
    main()
