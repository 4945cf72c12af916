"""EWC, SI, LwF and replay on one site, beside Avalanche's: accuracy over seeds, and speed.

    python benchmarks/continual.py [SEEDS]

The images are scikit-learn's 1,797 handwritten digits, with the pixels shuffled anew in each of
three experiences. Both sides get the same scaled inputs, network, batches and rate. Ours is timed
as a whole `wardround.run`, with its scoring and report; Avalanche's is its training alone.
"""

import sys
import tempfile
import time
from unittest import mock

import numpy as np
import pandas as pd
import torch
from avalanche.benchmarks import AvalancheDataset, benchmark_from_datasets
from avalanche.training import EWC, LwF, Naive, Replay, SynapticIntelligence
from avalanche.training.plugins import EvaluationPlugin, SynapticIntelligencePlugin
from sklearn.datasets import load_digits
from torch.utils.data import TensorDataset

import wardround
from wardround.models import MLP, Shape

EPOCHS, RATE, BATCH = 10, 0.1, 32
METHODS = {
    "fine-tune": ({"name": "fine-tune"}, Naive, {}),
    "ewc": (
        {"name": "online-ewc", "strength": 2 * 100 / BATCH, "decay": 1},
        EWC,
        {"ewc_lambda": 100},
    ),
    "si": (
        {"name": "si", "strength": 50, "cap": 0.001},
        SynapticIntelligence,
        {"si_lambda": 100, "eps": 0.1},
    ),
    "lwf": ({"name": "lwf", "strength": 0.25}, LwF, {"alpha": 1, "temperature": 2}),
    "replay": ({"name": "replay", "memory": 200}, Replay, {"mem_size": 200}),
}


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


def study(strategy, seed):
    data = {"source": {"name": "avalanche", "benchmark": f"{__name__}:permuted_digits"}}
    data["bounds"] = {f"x{i:06}": (-16, 32) for i in range(64)}
    return wardround.Study(
        seed=seed,
        data=data,
        sites={"count": 1},
        model={"name": "mlp", "hidden": [100]},
        training={"rounds": 1, "local_epochs": EPOCHS, "batch_size": BATCH, "learning_rate": RATE},
        strategies=[strategy],
    )


def ours(name, seed):
    chosen, began = study(METHODS[name][0], seed), time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        summary = wardround.run(chosen, out).summary.set_index("metric")
    return summary.loc["accuracy", "model"], time.perf_counter() - began


@mock.patch.object(SynapticIntelligencePlugin, "extract_weights", staticmethod(copied_weights))
def theirs(name, seed):
    strategy, cls, options = METHODS[name]
    benchmark = wardround.check(study(strategy, seed)).benchmark("all")
    torch.manual_seed(seed)
    model = MLP((100,)).build(Shape(("number",) * 64, (0,) * 10))
    learner = cls(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), RATE),
        criterion=torch.nn.CrossEntropyLoss(),
        train_mb_size=BATCH,
        train_epochs=EPOCHS,
        evaluator=EvaluationPlugin(loggers=[]),
        **options,
    )
    began = time.perf_counter()
    for experience in benchmark.train_stream:
        learner.train(experience)
    seconds, right = time.perf_counter() - began, []
    for experience in benchmark.test_stream:
        x, y, _ = next(iter(torch.utils.data.DataLoader(experience.dataset, 10_000)))
        right += (model(x).argmax(1) == y).tolist()
    return np.mean(right), seconds


def main():
    torch.set_num_threads(1)
    rows = [
        (name, side.__name__, *side(name, seed))
        for name in METHODS
        for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5)
        for side in (ours, theirs)
    ]
    found = pd.DataFrame(rows, columns=["method", "side", "accuracy", "seconds"])
    table = found.groupby(["method", "side"]).agg(
        {"accuracy": ["mean", "std"], "seconds": "median"}
    )
    print(table.round(3))


if __name__ == "__main__":
    main()
