"""Mistakes in a plug-in's class, which are refused before it runs."""

from dataclasses import dataclass, field

import pytest

from helpers import FLAT
from helpers.hooks import TABLE, freezes, yields
from wardround import InputError
from wardround.models import MLP
from wardround.strategy import Pull, Strategy, expanded


def rebinds(self, site, weights, gradient):
    gradient = gradient * 0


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
