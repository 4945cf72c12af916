import subprocess
import sys

import pytest

import wardround
from helpers import ROOT
from wardround import InputError
from wardround.study.overrides import parse_overrides


def load(*settings):
    return wardround.load_study("pbc", parse_overrides(settings))


@pytest.mark.parametrize(
    "setting, message",
    [
        ("training.round=3", "training: unknown key 'round'. Did you mean 'rounds'"),
        ("trainig.rounds=3", "Did you mean 'training'"),
        ("model.name=mpl", "Did you mean 'mlp'"),
        ("model.hiden=[3]", "'mlp' has no option 'hiden'. Did you mean 'hidden'"),
        ("strategies=['dmopcw']", "Did you mean 'dmopwc'"),
        ("strategies=['nowhere:Class']", "Cannot load 'nowhere:Class'"),
        ("strategies=['wardround.models:Linear']", "subclass of wardround.Strategy"),
        ("strategies.0.l1=-1", "option 'l1'.*greater than or equal to 0"),
        ("strategies.0.l1=nan", "option 'l1'"),
        ("strategies.3.l1=1", "has no '3'"),
        ("training.rounds=0", "training.rounds should be greater than or equal to 1, not 0"),
        ("training.learning_rate=fast", "should be a valid number.*or 'auto', not 'fast'"),
        ("training.optimizer=adma", "Did you mean 'adam'"),
        ("training={local_epochs=1, local_steps=2}", "not both"),
        ("stream.edges=[1, 2]", "needs by"),
        ("data={}", "data.targets is required"),
        ("rounds", "KEY=VALUE"),
    ],
)
def test_a_mistake_is_refused_with_the_fix(setting, message):
    with pytest.raises(InputError, match=message):
        load(setting)


def test_settings_are_toml_values_or_bare_words():
    study = load("model.name=mlp", "model.hidden=[4, 2]", "strategies.dmopwc.l1=1e-2", "seed=7")
    assert (study.architecture().hidden, study.method()[1].l1, study.seed) == ((4, 2), 0.01, 7)


def test_the_model_and_the_strategies_default_independently():
    data = {"targets": ["y"]}
    assert (
        wardround.Study(data=data, model="linear").strategies
        == wardround.Study(data=data).strategies
    )
    assert wardround.Study(data=data, strategies=[]).model == wardround.Study(data=data).model


def test_a_study_is_checked_without_loading_torch_or_avalanche():
    code = "import sys, wardround; wardround.check('pbc')\n"
    code += "print({'torch', 'avalanche', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_references_are_up_to_date(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/reference.py", tmp_path], check=True)
    for page in "study-reference.md", "api.md":
        assert (tmp_path / page).read_text() == (ROOT / "docs" / page).read_text(), "Run: make docs"
