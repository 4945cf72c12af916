"""Mistakes in a hook that only running it shows. Each is refused by name, or fails the check."""

import pytest
import torch
from torch import nn

from helpers.hooks import freezes, made, of_the_module, yields
from wardround import InputError
from wardround.strategy import Head, More, Pull, Revision
from wardround.testing import StrategyError, check_strategy


def replaces_a_view(self, site, weights, gradient):
    parts = site.layout.split(gradient)
    parts["output.bias"] = 0 * parts["output.bias"]


def clips_in_place(self, server, weights, examples):
    weights.clamp_(-0.1, 0.1)


def revises_a_view(self, server, summaries):
    parts = server.layout.split(shrunk := 0.8 * server.weights)
    for name in server.network.head_parameters:
        parts[name] = torch.zeros_like(parts[name])
    return Revision(shrunk)


def decays_the_rounds_weights(self, site, *given):
    return 0.5 * (given[-1].square().mean() + 0.1 * site.weights.square().sum())


def softens_one_output(self, site, batch, outputs):
    return -((outputs / 2).log_softmax(1) * site.teacher()(batch).softmax(1)).mean()


DECOMPRESSES_WEIGHTS = {
    "compress_update": lambda self, site, change: {"change": change},
    "decompress_update": lambda self, server, sent: server.weights + sent["change"],
}


PARAMETER = {"scale": nn.Parameter(torch.ones(1))}


def other_weights(self, site, batch, outputs):
    site.network.bind(site.weights)
    return site.network(batch).square().mean()


def halves(self, site):
    for x in site.network.module.parameters():
        x.data.mul_(0.5)


def doubles(self, site):
    site.data.inputs.mul_(2)


def keeps_in_scratch(self, site, weights):
    site.scratch["last"] = weights
    return {}


UNREACHED = {
    "own_parameters": lambda self, server: {"t": torch.ones(1)},
    "loss": lambda self, site, batch, outputs: outputs.mean() * site.parameters["t"].item(),
}


def sets(owner, name):
    return lambda self, view, *_: setattr(self if owner == "self" else view, name, view.weights * 0)


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"loss": lambda self, site, batch, outputs: 1 + outputs.sum().item()}, "no gradient"),
        ({"loss": lambda self, site, batch, outputs: outputs.square()}, r"Mine.loss.*one number"),
        ({"loss": lambda self, site, batch, outputs: None}, r"Mine.loss.*not None"),
        ({"loss": other_weights}, r"Mine.loss.*site.teacher"),
        ({"loss": of_the_module, "join": lambda self, site: site.data}, "ignores `site.joined`"),
        ({"penalty": lambda self, site, weights: site.weights.square().sum()}, "no gradient"),
        ({"correct": replaces_a_view}, r"Mine.correct.*`split`"),
        ({"regularise": lambda self, moment: [moment.weights.sum()]}, "`Pull` and `Shrink`"),
        ({"own": lambda self, site, model: model.update(bias=site.weights)}, "'bias' is not one"),
        ({"start": yields}, r"Mine.start.*a generator"),
        ({"start": lambda self, site: site.shared.update(x=site.weights)}, "wrote to `shared`"),
        ({"start": lambda self, site: site.local.update(x=1)}, "not a int under 'x'"),
        ({"start": sets("self", "last")}, r"Mine.start.*`self.last`"),
        ({"start": sets("site", "rate")}, "assigns to `rate`"),
        ({"start": halves}, "Use `own`"),
        ({"start": doubles}, "changed `site.data` in place"),
        ({"start": sets("site", "learning_rate")}, "assigns to `learning_rate`"),
        ({"start": lambda self, site: site.train(site.weights, pull=5.0)}, "takes one `Pull`"),
        ({"report": keeps_in_scratch}, "`scratch` ends with the round"),
        (UNREACHED, "gives `site.parameters` no gradient"),
        ({"skip_rounds": lambda self, server: None}, "True or False, not None"),
        ({"consolidate": lambda self, server, _: Head(torch.full((32, 1), torch.nan))}, "has NaN"),
        ({"start": freezes}, "Use `held_weights`"),
        ({"report": lambda self, site, weights: {"x": weights}}, "`update`, which is missing"),
        ({"summarise": lambda self, site: {"x": site.weights}}, "`consolidate`, which is missing"),
        ({"select": lambda self, server, sites: [0, *sites]}, "names of sites"),
        ({"combine": lambda self, server, weights, examples: weights}, "shaped like the weights"),
        ({"consolidate": sets("server", "weights")}, "assigns to `weights`"),
        ({"consolidate": lambda self, server, summaries: server.weights}, "`Revision`"),
        ({"extend": lambda self, server: 3}, "`More`"),
        ({"task_loss": lambda self, site, b, x: (x[:, 0] - b.truth).abs().mean()}, "every other"),
        ({"regularise": lambda self, moment: [Pull(moment.weights, 0.1)]}, "its strength first"),
        ({"regularise": lambda self, m: [Pull(m.weights, m.weights.abs())]}, "its strength first"),
        ({"penalty": lambda self, site, x: x.sum() + torch.tensor([x.norm()])}, "`torch.stack`"),
        ({"combine": clips_in_place}, "Return their merge"),
        ({"consolidate": revises_a_view}, r"Mine.consolidate.*`split`"),
        ({"loss": decays_the_rounds_weights}, r"Mine.loss.*made of `site.weights`"),
        ({"penalty": decays_the_rounds_weights}, r"Mine.penalty.*made of `site.weights`"),
        ({"loss": softens_one_output}, "softmax of one output"),
        ({"loss": lambda self, site, batch, _: site.teacher()(batch.inputs)}, "takes a `Batch`"),
        (DECOMPRESSES_WEIGHTS, "the change to the weights, not the weights"),
        ({"update": lambda self, server, merged, _: merged - server.weights}, "not a change"),
        ({"combine": lambda self, server, x, _: (server.weights - x).mean(0)}, "not a change"),
        ({"prepare": lambda self, server: server.shared.update(PARAMETER)}, "`own_parameters`"),
        ({"select": lambda self, server, sites: [sites[0]] * 2}, "each once"),
        ({"held_weights": lambda self, site: site.network.mask(["output"])}, "'output.bias'"),
        ({"extend": lambda self, server: More(0)}, r"1,000 times.*`server.attempt`"),
        ({"consolidate": lambda self, server, _: Revision(server.weights, True)}, "1,000 times"),
    ],
)
def test_a_hook_that_could_not_act_is_refused_by_name(train, hooks, words):
    with pytest.raises(InputError, match=words):
        train(**hooks)


def test_the_check_notices_a_strategy_that_changes_nothing():
    idle = made(loss=lambda self, site, batch, outputs: 0.0)
    with pytest.raises(StrategyError, match="effect: it changes nothing"):
        check_strategy(idle)


def test_the_check_notices_a_store_that_is_only_read():
    def update(self, server, merged, reports):
        speed = server.private.get("speed", torch.zeros_like(merged))
        return server.weights + 0.5 * speed.add_(merged - server.weights)

    with pytest.raises(StrategyError, match="`private`, and never writes"):
        check_strategy(made(update=update))
