"""Avalanche's benchmarks in our studies, and our cohorts under Avalanche's strategies."""

import importlib
import subprocess
import sys

import pytest
import torch
from sklearn.datasets import load_digits

import wardround
from helpers import COLUMNS, ROOT, final, visits

EPOCHS = 5


def split_digits(tasks):
    from avalanche.benchmarks import nc_benchmark

    x, y = map(torch.tensor, load_digits(return_X_y=True))
    parts = [
        torch.utils.data.TensorDataset(x[r].view(-1, 1, 8, 8).float(), y[r])
        for r in (slice(1400), slice(1400, None))
    ]
    for part in parts:
        part.targets = part.tensors[1].tolist()
    return nc_benchmark(*parts, 5, task_labels=tasks, seed=0, class_ids_from_zero_in_each_exp=tasks)


def spread(folder, strategy, tasks=False, flatten=True):
    source = {
        "name": "avalanche",
        "benchmark": f"{__name__}:split_digits",
        "options": {"tasks": tasks},
    }
    model = (
        "mlp" if flatten else {"name": "progressive", "channels": [8, 8], "flat": 32, "growth": 0}
    )
    study = wardround.Study(
        data={"source": source | {"flatten": flatten}},
        model=model,
        strategies=[strategy],
        training={"optimizer": "adam", "local_steps": 10},
    )
    return wardround.run(study, folder / strategy)


@pytest.mark.parametrize("flatten", [True, False])
def test_a_class_incremental_benchmark_is_forgotten_without_replay(tmp_path, flatten):
    plain, replay = (spread(tmp_path, x, flatten=flatten) for x in ("fine-tune", "replay"))
    assert plain.metrics["stage"].max() == 5 and plain.metrics["site"].nunique() == 5
    assert final(plain, "accuracy") < 0.55 and final(replay, "accuracy") > 0.7


def test_in_a_task_incremental_benchmark_only_a_tasks_own_labels_compete(tmp_path):
    rows = spread(tmp_path, "ewc", tasks=True).predictions
    assert rows["observed"].str[0].equals(rows["predicted"].str[0])
    assert (rows["observed"] == rows["predicted"]).mean() > 0.85 and rows[
        "observed"
    ].nunique() == 10


def one_test_set(kind):
    """Three experiences to train on, and one each to validate and to test all."""
    from avalanche.benchmarks import benchmark_from_datasets
    from avalanche.benchmarks.utils import AvalancheDataset

    def dataset(stages, tasks):
        stage, place = (
            torch.tensor(stages).repeat_interleave(12),
            torch.arange(12 * len(stages)) % 2,
        )
        y = place + 2 * stage * (kind in ("class", "untold"))
        parts = torch.stack([stage, place], 1).float(), y, stage * tasks
        return AvalancheDataset([torch.utils.data.TensorDataset(*parts)])

    train = [dataset([n], kind not in ("class", "domain")) for n in range(3)]
    held_out = [dataset([0, 1, 2], kind == "task")]
    return benchmark_from_datasets(train=train, valid=held_out, test=held_out)


def with_one_test_set(kind):
    source = {"name": "avalanche", "benchmark": f"{__name__}:one_test_set"}
    data = {"source": source | {"options": {"kind": kind}}}
    return wardround.check(wardround.Study(data=data, sites={"count": 1}))


@pytest.mark.parametrize("kind", ["class", "task", "untold", "domain"])
def test_one_test_experience_for_all_is_scored_in_the_stages_that_it_is_about(kind):
    streams = with_one_test_set(kind).streams["site-1"]
    for split in "validation", "test":
        for stage, (train, held_out) in enumerate(
            zip(streams["train"], streams[split], strict=True)
        ):
            assert sorted(held_out.targets[:, 0]) == sorted(train.targets[:, 0])
            assert kind == "domain" or (held_out.numbers[:, 0] == stage).all()


def test_test_items_whose_task_cannot_be_told_are_refused():
    with pytest.raises(ValueError, match="Give each item its task label"):
        with_one_test_set("ambiguous")


LATER = """
import sys, wardround
benchmark = wardround.check("opt").benchmark("all")
assert not {"avalanche", "torchvision"} & sys.modules.keys()
import avalanche
assert avalanche.training.Naive and isinstance(benchmark, avalanche.benchmarks.CLScenario)
"""


def test_streams_need_little_of_avalanche_and_leave_it_whole_for_later():
    subprocess.run([sys.executable, "-c", LATER], check=True)


def test_avalanches_own_strategy_learns_our_cohorts_score():
    from avalanche.training import Naive
    from avalanche.training.plugins import EvaluationPlugin

    benchmark = wardround.check(wardround.Study(data=COLUMNS | {"table": visits(300)})).benchmark(
        "Bern"
    )
    x, y, _ = next(iter(torch.utils.data.DataLoader(benchmark.test_stream[1].dataset, 999)))
    model = torch.nn.Linear(x.shape[1], 1)
    optimizer, silent = torch.optim.SGD(model.parameters(), 0.02), EvaluationPlugin(loggers=[])
    keys = {"criterion": torch.nn.MSELoss(), "train_mb_size": 16, "train_epochs": 10}
    Naive(model=model, optimizer=optimizer, evaluator=silent, **keys).train(benchmark.train_stream)
    assert (model(x) - y).square().mean() < 0.25 * y.var()


@pytest.fixture(scope="module")
def continual():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "benchmarks")
        yield importlib.import_module("continual")


@pytest.fixture(scope="module")
def forgetful(continual):
    return continual.ours("fine-tune", 0, EPOCHS)


@pytest.mark.parametrize(
    ("name", "distance"),
    # EWC draws labels and replay draws rows, each side its own. The others draw nothing.
    [("ewc", 0.025), ("si", 0.005), ("si, no cap", 0.005), ("lwf", 0.005), ("replay", 0.13)],
)
def test_on_one_site_we_land_beside_avalanche(name, distance, continual, forgetful):
    """From the same first weights and batches, the forecasts agree, and not only the accuracy."""
    ours = continual.ours(name, 0, EPOCHS)
    theirs = continual.theirs(name, 0, EPOCHS, rows=ours.rows, matched=True)
    assert ours.accuracy == pytest.approx(theirs.accuracy, abs=0.02)
    assert ours.distance(theirs) < distance < ours.distance(forgetful)
    assert ours.accuracy > forgetful.accuracy + 0.03
