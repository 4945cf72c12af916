"""Mistakes in a plug-in. Each works as it was meant, or is refused by name."""

import copy
import io
from dataclasses import dataclass, field

import pytest
import torch
from torch import nn

import wardround
from helpers import FLAT, flat, weights
from wardround import InputError
from wardround.models import MLP
from wardround.strategy import Head, More, Pull, Revision, Strategy, expanded
from wardround.testing import StrategyError, check_strategy

TABLE = flat(sizes=(20, 30), inputs=3)
STEPS = {"rounds": 2, "local_steps": 3, "batch_size": 999, "learning_rate": 0.05}


def made(**hooks):
    """A strategy with these hooks, importable from here."""
    globals()["Mine"] = type("Mine", (Strategy,), hooks | {"__module__": __name__})
    return f"{__name__}:Mine"


@pytest.fixture
def train(run):
    def train(training=None, **hooks):
        keys = {"model": "mlp", "training": STEPS | (training or {})}
        found = weights(run(TABLE, FLAT, strategies=[made(**hooks)], **keys))
        return torch.cat([torch.from_numpy(found[name]).flatten() for name in sorted(found)])

    return train


def assigns_data(self, site, weights, gradient):
    gradient.data = gradient + 0.3 * weights


def teacher_first(self, site, batch, outputs):
    site.network.outputs(site.weights, batch)
    site.teacher()(batch)
    return site.network.objective.loss(site.network(batch), batch).mean()


def of_the_module(self, site, batch, outputs):
    return sum(0.15 * x.square().sum() for x in site.network.module.parameters())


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


def rebinds(self, site, weights, gradient):
    gradient = gradient * 0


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


def freezes(self, site):
    site.network.module.requires_grad_(False)


def yields(self, site):
    yield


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


def with_init(self, mu=0.1): ...


def trains_a_copy(self, site):
    site.train(
        site.local["mine"], pull=Pull(0.1, site.weights) if site.round > 1 else None, steps=100_000
    )


def zeroes_a_copy(self, site, weights, gradient):
    gradient[site.head].zero_()


def clips_a_copy(self, site, weights, gradient):
    gradient.clamp(-1, 1)


@pytest.mark.parametrize(
    ("hooks", "words"),
    [
        ({"penalties": lambda self, site, weights: 0.0}, "penalties is not a hook.*'penalty'"),
        ({"summarize": lambda self, site: {}}, "Did you mean 'summarise'"),
        ({"before_backward": lambda self, strategy: None}, "before_backward is not a hook"),
        ({"review": lambda self, site, errors, spreads: {}}, "review is not a hook"),
        ({"_penalty": lambda self, site, weights: 0.0}, "Did you mean 'penalty'"),
        ({"stop": property(lambda self: True)}, "stop should be a method"),
        ({"needs_label": True}, "Did you mean 'needs_labels'"),
        ({"correct": rebinds}, "gives `gradient` a value that nothing sees"),
        ({"correct": zeroes_a_copy}, "`zero_` on the copy that a mask selects"),
        ({"stop": lambda self, server: server.stage == 0}, "count from 1"),
        ({"start": lambda self, site: site.scratch.get("last")}, "empty when a round starts"),
        ({"correct": clips_a_copy}, "drops the result of `clamp`"),
        ({"start": trains_a_copy}, "drops the result of `train`"),
        ({"compress_update": lambda self, site, change: {}}, "needs both"),
        ({"__init__": with_init}, "takes 'mu', which is no option"),
        ({"parts": lambda self, model: [Strategy()], "start": yields}, "leaves out `self`"),
    ],
)
def test_a_class_that_could_not_act_is_refused_before_it_runs(hooks, words):
    with pytest.raises(InputError, match=words):
        expanded(type("Mine", (Strategy,), hooks)(), MLP())


@dataclass(frozen=True)
class Helped(Strategy):
    skip_rounds: bool = True
    seen: list = field(default_factory=list)

    def regularise(self, moment):
        yield Pull(self.weight_of(moment), moment.weights)

    def weight_of(self, moment):
        self.seen.append(moment.stage)
        return 1.0


def test_helpers_and_options_may_have_any_name_but_hold_no_state(run):
    assert expanded(Helped(), MLP()) == [Helped()]
    with pytest.raises(InputError, match=r"Helped.regularise.*changed an option"):
        run(TABLE, FLAT, strategies=[Helped()])


def test_a_subclass_that_seems_to_set_an_option_is_refused():
    with pytest.raises(InputError, match="skip_rounds would keep its base's value"):
        expanded(type("Mine", (Helped,), {"skip_rounds": False})(), MLP())


def test_a_mixin_must_come_first_and_may_hold_unused_helpers():
    mixin = type("Mixin", (), {"start": freezes, "cosine": lambda self, a, b: a @ b})
    assert len(expanded(type("Mine", (mixin, Strategy), {})(), MLP())) == 1
    with pytest.raises(InputError, match=r"would never run Mixin\.start"):
        expanded(type("Mine", (Strategy, mixin), {})(), MLP())


def test_a_fresh_start_empties_the_sites_stores(run):
    def start(self, site):
        assert ("seen" in site.local) == (site.round > 1)
        site.local["seen"] = site.weights

    run(
        TABLE,
        FLAT,
        strategies=[made(start=start), "cumulative"],
        stream={"by": "batch", "stages": 2},
    )


def test_compressing_lets_no_rows_past_the_privacy_rule(run):
    leak = made(
        compress_update=lambda self, site, change: {"change": change, "rows": site.data.inputs},
        decompress_update=lambda self, server, sent: pytest.fail("The rows arrived."),
    )
    result = run(TABLE, FLAT, model="linear", strategies=[leak], privacy={"min_patients": 5})
    assert not weights(result)["output.weight"].any()


def test_a_recipe_may_be_made_of_recipes(train):
    from wardround_strategies.continual.dmopwc import DMoPWC

    nested = type("Mine", (Strategy,), {"parts": lambda self, model: [DMoPWC()]})()
    assert expanded(nested, MLP()) == DMoPWC().parts(MLP())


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


@pytest.mark.parametrize(
    ("stop", "drawn"),
    [
        (lambda self, server: server.round > 3, False),
        (lambda self, server: server.history[-1]["validation_loss"] < 0.1, True),
    ],
)
def test_only_a_strategy_that_reads_validation_figures_takes_patients_for_them(stop, drawn):
    table = flat().query("split != 'validation'").assign(y=lambda t: t["y"] > 0)
    data = FLAT | {"table": table, "kind": "class"}
    study = wardround.Study(data=data, strategies=[made(stop=stop)])
    assert bool(wardround.check(study).total("validation")) == drawn
