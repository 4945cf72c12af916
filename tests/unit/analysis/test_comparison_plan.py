"""Which methods and trials a comparison would run."""

import pytest

import wardround
from helpers import (
    ROOT,
)
from helpers.comparisons import study
from wardround import InputError
from wardround.analysis.comparison.plan import plan_methods


def planned(methods, **sections):
    sections["compare"] = sections.get("compare", {}) | {"methods": methods}
    return {method.name: method for method in plan_methods(study(**sections))}


def test_a_budget_gives_each_method_as_many_trials():
    methods = planned(["fine-tune", "dmopwc", "boosting", "evidence"], compare={"budget": 4})
    assert {len(method.candidates) for method in methods.values()} == {4}
    assert (
        methods["dmopwc"].at(0, methods["dmopwc"].candidates[0]).method()
        == methods["dmopwc"].study.method()
    )


def test_a_method_replaces_the_strategies_and_an_arm_overrides_any_key():
    arms = {
        "flat": {"model": {"name": "linear"}, "training": {"local_epochs": 2}},
        "wide": {"model": {"hidden": [9]}},
    }
    base = {
        "model": {"name": "mlp", "activation": "tanh"},
        "strategies": [{"name": "ewc", "strength": 7}],
    }
    methods = {
        k: m.study for k, m in planned(["ewc", "flat", "wide+sparsity"], arms=arms, **base).items()
    }
    assert (methods["ewc"].method()[0].strength, methods["ewc"].model.activation) == (1, "tanh")
    assert (methods["flat"].model.name, methods["flat"].method()[0].strength) == ("linear", 7)
    assert (methods["flat"].training.local_epochs, methods["flat"].training.rounds) == (2, 2)
    assert methods["wide+sparsity"].model.model_extra == {
        "hidden": (9,),
        "activation": "tanh",
        "skip": False,
    }
    assert [strategy.name for strategy in methods["wide+sparsity"].strategies] == ["sparsity"]


@pytest.mark.parametrize(
    "methods, sections, message",
    [
        (["defualt"], {}, "Did you mean 'default'"),
        (["ewc", "ewc"], {}, "each method once"),
        ([], {}, "--methods"),
        (["a"], {"arms": {"a": {"training": {"round": 1}}}}, "Method 'a'.*Did you mean 'rounds'"),
        (["ewc"], {"compare": {"grid": {"strategies.dmopwc.l1": [1]}}}, "no method has"),
        (["ewc"], {"compare": {"grid": {"training.rounds": [1, 0]}}}, "training.rounds should be"),
        (["ewc"], {"compare": {"grid": {"training.rounds": 1}}}, "list of values"),
        (["ewc"], {"compare": {"grid": {"seed": [1, 2]}}}, "cannot vary 'seed'"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(methods, sections, message):
    with pytest.raises(InputError, match=message):
        planned(methods, **sections)


@pytest.mark.parametrize(
    "name",
    [
        "synthetic-adni",
        "synthetic-adni-small",
        "synthetic-fundus",
        "pbc-stage",
        *map(str, sorted(ROOT.glob("examples/*.toml"))),
    ],
)
def test_the_presets_methods_are_valid(name):
    assert len(plan_methods(wardround.load_study(name))) >= 3
