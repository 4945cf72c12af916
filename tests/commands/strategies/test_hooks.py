"""The strategy and model contracts, each hook against something that must come out the same."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch

import wardround
from helpers import FLAT, contents, flat, visits, weights
from wardround.runs.folder import RunFolder
from wardround.runs.folder.storage import load_checkpoint
from wardround.strategy import Pull

STEP = {"rounds": 4, "local_steps": 3, "batch_size": 1000, "learning_rate": 0.05}


@dataclass(frozen=True)
class Decay(wardround.Strategy):
    def penalty(self, site, weights):
        return 0.15 * weights.square().sum()


@dataclass(frozen=True)
class Corrected(wardround.Strategy):
    def correct(self, site, weights, gradient):
        gradient.add_(weights, alpha=0.3)


@dataclass(frozen=True)
class Proximal(wardround.Strategy):
    def regularise(self, moment):
        yield Pull(1e9, moment.weights)


@dataclass(frozen=True)
class OnlyFirst(wardround.Strategy):
    def select(self, server, sites):
        return sites[:1]


@dataclass(frozen=True)
class TakeFirst(wardround.Strategy):
    def combine(self, server, weights, examples):
        return weights[0]


@dataclass(frozen=True)
class Broken(wardround.Strategy):
    def summarise(self, site):
        return 1 / 0


@dataclass(frozen=True)
class Normalised(wardround.Model):
    def build(self, shape):
        nn, inputs, outputs = torch.nn, shape.inputs, shape.outputs
        return nn.Sequential(
            nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Dropout(0.1), nn.Linear(6, outputs)
        )


def trained(run, *strategies, **training):
    names = [f"test_hooks:{strategy.__name__}" for strategy in strategies]
    result = run(flat(), FLAT, model="linear", strategies=names, training=STEP | training)
    return weights(result)["output.weight"]


@pytest.mark.parametrize("strategy", [Decay, Corrected])
def test_penalty_and_correct_can_each_make_weight_decay(run, strategy):
    assert trained(run, strategy) == pytest.approx(trained(run, weight_decay=0.3), abs=1e-6)
    assert trained(run, strategy) != pytest.approx(trained(run), abs=1e-3)


def test_a_pull_may_be_centred_on_the_rounds_weights(run):
    assert trained(run, Proximal) == pytest.approx(0, abs=1e-6)


def test_selecting_a_site_equals_combining_by_taking_it(run):
    assert trained(run, OnlyFirst) == pytest.approx(trained(run, TakeFirst), abs=1e-6)
    assert trained(run, OnlyFirst) != pytest.approx(trained(run), abs=1e-3)


def test_stores_last_across_rounds_and_follow_growth(run):
    state, sites = load_checkpoint(
        RunFolder(run(visits(), strategies=["helpers.plug_ins:Counter"], model="linear").folder)
    )
    assert state.private[0]["total"] == 3 * 12
    seen = sites[1]["local"].tensors["0/seen"]
    assert seen.shape == state.weights.shape
    assert set(seen.tolist()) == {12, 9}


def test_a_plug_ins_exception_names_the_site_and_the_stage(run):
    with pytest.raises(ZeroDivisionError) as caught:
        run(visits(), strategies=["test_hooks:Broken"])
    assert "'Bern'" in caught.value.__notes__[0]
    assert "stage 1, round 3" in caught.value.__notes__[0]


def test_any_module_trains_repeatably_and_its_counters_stay_integers(run):
    sections = {"model": "test_hooks:Normalised", "strategies": ["dmopwc"]}
    first, second = (run(visits(), **sections) for _ in range(2))
    assert contents(first.folder) == contents(second.folder)
    assert weights(first)["1.num_batches_tracked"].dtype == np.int64
    assert weights(first)["1.num_batches_tracked"] == 4 * 3 * 5
    assert (weights(first)["1.running_var"] > 0).all()
