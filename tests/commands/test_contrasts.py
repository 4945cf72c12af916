"""Planned contrasts in a comparison."""

import pandas as pd
import pytest

import wardround
from helpers import visits
from helpers.comparisons import study

ARMS = {"ridge again": {"strategies": ["ridge"]}}
PLANNED = {
    "<b>learning": {"of": ["ridge", "lasso"], "against": "last-value"},
    "not learning": {"of": "last-value", "against": "ridge", "metric": "mae"},
    "itself": {"of": "ridge again", "against": "ridge", "margin": "1%"},
    "penalty": {"of": "lasso", "against": "ridge", "margin": 1e-4},
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    keys = study(visits(150), arms=ARMS, compare={"contrasts": PLANNED}, engine={"workers": 1})
    return wardround.compare(keys, seeds=4, out=tmp_path_factory.mktemp("contrasts"))


def test_each_contrast_gets_its_estimate_and_verdict(found):
    rows = pd.read_csv(found.folder / "contrasts.csv").set_index("contrast")
    means = found.summary.query("metric == 'rmse'").set_index("method")["mean"]
    assert rows["verdict"].tolist() == ["better", "worse", "equivalent", "undecided"]
    gain = means[["ridge", "lasso"]].mean() - means["last-value"]
    assert rows["difference"].iloc[0] == pytest.approx(gain, rel=1e-5)
    assert rows.loc["itself", "margin"] == pytest.approx(means["ridge"] / 100, rel=1e-5)
    assert rows["p_holm"].min() == pytest.approx(4 * rows["p"].min(), rel=1e-4)
    pair = found.differences.query("method == 'ridge' and other == 'lasso' and metric == 'rmse'")
    assert rows.loc["penalty", "p"] == pytest.approx(pair["p"].item(), rel=1e-5)
    assert rows["times_the_patients"].notna().tolist() == [False, False, False, True]
    assert "times the patients" in found.verdicts[-1] and "within" in found.verdicts[2]
    page = found.report.read_text()
    assert "&lt;b&gt;learning" in page and "<b>learning" not in page


def test_a_contrast_that_is_not_run_still_counts(found):
    fewer = wardround.compare(found.study, "ridge,last-value", 4, found.folder).contrasts
    assert fewer["verdict"].tolist() == ["not run", "worse", "not run", "not run"]
    assert fewer["p_holm"][1] == pytest.approx(4 * fewer["p"][1])
    assert wardround.resume(found.folder, table=visits(150)).contrasts.equals(fewer)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"of": "rigde"}, "Did you mean 'ridge'"),
        ({"of": "lasso"}, "each method once"),
        ({"metric": "auc"}, "'auc' cannot be tested"),
        ({"targets": "scores"}, "Did you mean 'score'"),
        ({"margin": "0%"}, "a share such as"),
        ({"margin": -1}, "greater than 0"),
    ],
)
def test_a_contrast_that_cannot_be_tested_is_refused_before_any_run(tmp_path, keys, words):
    planned = {"compare.contrasts.mine": {"of": "ridge", "against": "lasso"} | keys}
    with pytest.raises(wardround.InputError, match=words):
        wardround.compare(study(), "ridge,lasso", out=tmp_path / "out", set=planned)
    assert not (tmp_path / "out").exists()
