"""Plug-ins as a researcher writes them, and the contract that the built-in ones keep."""

import re

import numpy as np
import pytest

import wardround
from helpers import ROOT, final, visits, write_study
from helpers.plug_ins import Faulty
from wardround import plugins
from wardround.references import Baseline
from wardround.testing import StrategyError, check_strategy

GUIDE = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text(), re.DOTALL)
REFUSES = {"evidence": 2, "fedbn": 3, "cfsgl": 1, "l21": 1, "mixed-effects": 1}
METHODS = [
    x
    for x in plugins.installed("strategies")
    if not issubclass(plugins.find("strategies", x), Baseline)
]


@pytest.mark.parametrize("name", plugins.installed("strategies"))
def test_every_built_in_keeps_the_contract(name):
    assert sum(outcome != "ok" for outcome in check_strategy(name).values()) == REFUSES.get(name, 0)


@pytest.mark.parametrize("model", ["basis", "mlp", "node", "progressive", "siamese"])
def test_every_method_runs_with_every_model_family_or_says_why_not(run, tmp_path, model):
    table, refused = visits(45), set()
    np.save(tmp_path / "images.npy", np.random.default_rng(0).random((len(table), 8, 8)))
    data = {"targets": ["grade"], "kind": "grade"}
    data |= {} if model in ("basis", "mlp") else {"image_file": tmp_path / "images.npy"}
    options = {"channels": [2, 2], "flat": 4} if model == "progressive" else {}
    keys = {"training": {"rounds": 1, "local_steps": 2}, "stream": {"stages": 2}}
    for name in METHODS:
        try:
            result = run(table, data, model={"name": model} | options, strategies=[name], **keys)
            assert result.predictions.filter(like="p_").notna().all(axis=None), name
        except ValueError as error:  # From the study's validation, or an `InputError`.
            assert name in str(error)
            refused.add(name)
    assert refused == {"evidence", "fedbn"} - {
        {"basis": "evidence", "progressive": "fedbn"}.get(model)
    }


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("random", "repeatability: two equal runs differ"),
        ("hidden state", "resume: a resumed run differs"),
        ("in place", "changed the shared weights in place"),
        ("fixed shape", "growth: it raised"),
        ("no result", "should return a tensor"),
    ],
)
def test_the_check_says_what_is_wrong(fault, words):
    with pytest.raises(StrategyError, match=words):
        check_strategy(Faulty(fault))


def test_two_files_of_one_name_are_not_mixed_up(tmp_path):
    for number in 1, 2:
        (folder := tmp_path / str(number)).mkdir()
        (folder / "ours.py").write_text(GUIDE[0][1].replace("0.5", str(number)))
        study = wardround.load_study(write_study(folder, visits(), strategies=["ours:Anchor"]))
        assert study.method()[0].strength == number


def test_the_guides_flower_strategy_resumes_and_grows():
    import tomllib

    from wardround_strategies.federated.flower import Flower

    (keys,) = tomllib.loads(GUIDE[3][1])["strategies"]
    for strategy in Flower(keys["strategy"], keys["options"]), Flower("FedAdam", {"eta": 0.01}):
        assert set(check_strategy(strategy).values()) == {"ok"}


def test_a_scenario_is_a_class_with_a_table(tmp_path):
    (tmp_path / "cohorts.py").write_text(
        "from dataclasses import dataclass\nfrom helpers import COLUMNS, visits\n"
        "@dataclass\nclass Mine:\n    patients: int\n"
        "    def table(self): return visits(self.patients)\n"
        "    def defaults(self): return {'data': COLUMNS}\n"
    )
    (tmp_path / "study.toml").write_text('data.source = { name = "cohorts:Mine", patients = 60 }')
    assert final(wardround.run(tmp_path / "study.toml", tmp_path / "run"), "rmse") < 3
    with pytest.raises(wardround.InputError, match="option 'patients'"):
        wardround.check(tmp_path / "study.toml", set={"data.source.patients": "many"})


def test_an_exception_shows_its_own_line_with_the_site_stage_and_round(run):
    with pytest.raises(ZeroDivisionError) as caught:
        run(visits(), strategies=[Faulty("raises")])
    shown = str(caught.getrepr(style="native"))
    assert "1 / 0" in shown and "In Faulty.report at site 'Bern', stage 2, round 3." in shown
