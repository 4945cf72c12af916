"""Slips and unusual hooks that work as they were meant."""

import copy
import io

import pytest
import torch

from helpers.hooks import of_the_module
from wardround.strategy import Pull


def assigns_data(self, site, weights, gradient):
    gradient.data = gradient + 0.3 * weights


def teacher_first(self, site, batch, outputs):
    site.network.outputs(site.weights, batch)
    site.teacher()(batch)
    return site.network.objective.loss(site.network(batch), batch).mean()


DECAY, TWICE = {"weight_decay": 0.3}, {"learning_rate": 0.1}


@pytest.mark.parametrize(
    ("hooks", "same"),
    [
        ({"correct": lambda self, site, weights, gradient: gradient + 0.3 * weights}, DECAY),
        ({"correct": assigns_data}, DECAY),
        ({"loss": of_the_module}, DECAY),
        ({"loss": teacher_first}, TWICE),
        ({"join": lambda self, site: site.data}, TWICE),
    ],
)
def test_a_slip_works_as_it_was_meant(train, hooks, same):
    assert train(**hooks) == pytest.approx(train(same), abs=1e-5)


def test_a_generator_may_return_its_last_term(train):
    def regularise(self, moment):
        yield Pull(1.0, moment.weights)
        return Pull(2.0, moment.weights)

    whole = train(regularise=lambda self, moment: [Pull(3.0, moment.weights)])
    assert train(regularise=regularise) == pytest.approx(whole, abs=1e-6)


def test_own_may_change_assign_or_return(train):
    def changes(self, site, model):
        for x in model.values():
            x.mul_(0.5)

    def assigns(self, site, model):
        model.update({name: x / 2 for name, x in model.items()})

    expected = train(own=changes)
    assert train(own=assigns).equal(expected) and not train().equal(expected)
    assert train(own=lambda self, site, model: {k: x / 2 for k, x in model.items()}).equal(expected)


def test_the_module_has_the_aggregated_weights_when_a_round_starts(train):
    def start(self, site):
        copied = copy.deepcopy(site.network.module)
        assert site.layout.join(dict(copied.named_parameters())).equal(site.weights)

    assert train(start=start).equal(train())


def joins_other_parts(self, server, merged, reports):
    parts = server.layout.split(merged)
    parts["output.bias"] = parts["output.bias"].clone()
    return server.layout.join(parts)


def test_what_only_looks_like_a_mistake_runs(train):
    def loss(self, site, batch, outputs):
        known = site.teacher(site.weights)(batch).square().mean()
        return 0 + site.network.objective.loss(outputs, batch).mean() - known

    assert train(loss=loss, update=joins_other_parts) == pytest.approx(train(TWICE), abs=1e-5)


def drift(site, weights):
    now, old = site.layout.split(weights), site.layout.split(site.weights)
    return sum((now[name] - old[name]).square().sum() for name in now)


def fades(self, site, weights):
    site.scratch.setdefault("strengths", (0.9**k for k in range(99)))
    return next(site.scratch["strengths"]) * drift(site, weights)


def drops_a_site(self, server, weights, examples):
    weights = list(weights)
    weights.pop()
    return torch.stack(weights).mean(0)


def saves_slopes(self, site, weights, gradient):
    parts = site.layout.split(weights)
    torch.save(parts, file := io.BytesIO())
    slopes = torch.func.grad(lambda named: sum(x.square().sum() for x in named.values()))(parts)
    assert torch.load(io.BytesIO(file.getvalue())).keys() == slopes.keys()
    gradient += site.layout.join(slopes)


@pytest.mark.parametrize(
    "hooks",
    [
        {"penalty": lambda self, site, x: drift(site, x) * (99 / site.weights.square().sum())},
        {"penalty": fades},
        {"combine": drops_a_site},
        {"correct": saves_slopes},
        {"loss": lambda self, site, batch, x: -(batch.truth.softmax(0) * x.log_softmax(0)).sum()},
        {"loss": lambda self, site, batch, x: (x - x[:, 0]).square().mean()},
        {"held_weights": lambda self, site: site.network.mask(iter(["output.bias"]))},
    ],
)
def test_an_unusual_hook_is_not_taken_for_a_mistake(train, hooks):
    assert abs(train(**hooks) - train()).max() > 1e-5
