"""Comparisons of methods, from the command to the report."""

import json
import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

import wardround
from helpers import (
    ROOT,
    SHARED,
    cli,
    contents,
    final,
    needs_shared,
    visits,
    weights,
    write_study,
)
from helpers.comparisons import QUICK, assert_runs_inside_equal_runs_alone, study
from wardround import InputError
from wardround.runs.result import Result


def test_the_command_writes_the_documented_files_and_says_what_is_better(tmp_path):
    path, out = write_study(tmp_path, visits(150), **QUICK), tmp_path / "out"
    done = cli(
        "compare",
        path,
        "--methods",
        "default,ewc+sparsity,last-value,ridge",
        "--seeds",
        6,
        "--out",
        out,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"default \([\d.]+\) .*better than .*last-value", done.stdout)
    summary = pd.read_csv(out / "summary.csv")
    assert list(summary) == ["method", "target", "metric", "mean", "ci_low", "ci_high", "seeds"]
    row = summary.set_index(["method", "metric"]).loc["ewc+sparsity", "rmse"]
    runs = [pd.read_csv(out / f"ewc+sparsity/seed-{seed}/predictions.csv") for seed in range(6)]
    assert row["mean"] == pytest.approx(
        np.mean([root_mean_squared_error(r["observed"], r["predicted"]) for r in runs])
    )
    assert row["ci_low"] < row["mean"] < row["ci_high"]
    assert runs[3]["patient"].equals(pd.read_csv(out / "ridge/seed-3/predictions.csv")["patient"])
    assert r"last\_value\_rmse" in (out / "summary.tex").read_text()
    page = (out / "report.html").read_text()
    for words in (
        "needs pooled data",
        "Forgetting",
        "gain over",
        "Calibration",
        "By subgroup",
        "MB to",
        "survive",
    ):
        assert words in page
    assert not re.search(r"src=|href=|https?:|<script|\bnan\b", page)


def test_finished_runs_are_reused_and_another_study_is_refused(tmp_path):
    wardround.compare(study(), ["default"], 2, tmp_path)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("default/*/[!.]*")}
    found = wardround.compare(study(), ["default", "fine-tune"], 3, tmp_path)
    assert {path: path.stat().st_mtime_ns for path in written} == written
    assert set(found.summary["seeds"]) == {3}
    before = contents(tmp_path, ["summary.csv", "study.toml"])
    for other in (
        study(training={"rounds": 3}),
        study(visits(seed=1)),
        study(arms={"default": {"stream": {"stages": 3}}}),
    ):
        with pytest.raises(InputError, match="another study"):
            wardround.compare(other, ["default"], 2, tmp_path)
    with pytest.raises(InputError, match="already holds"):
        wardround.compare(study(), ["default"], 2, tmp_path / "default/seed-0")
    assert contents(tmp_path, before) == before


def test_validation_patients_alone_choose_among_the_trials(tmp_path):
    grid = {"training": {"learning_rate": [1e-4, 0.01, 0.03, 1e5]}}
    table = visits()
    found = wardround.compare(
        study(table, compare={"grid": grid}), ["fine-tune"], 1, tmp_path / "a"
    )
    chosen = Result(found.folder / "fine-tune/seed-0", found.study, ())
    trials = [
        Result(p.parent, found.study, ()) for p in found.folder.glob("*/trials/*/metrics.csv")
    ]
    assert len(trials) == 3
    assert final(chosen, "rmse", split="validation") == min(
        final(t, "rmse", split="validation") for t in trials
    )
    table.loc[table["id"].isin(chosen.predictions["patient"]), "score"] = 20.0
    again = wardround.compare(
        study(table, compare={"grid": grid}), ["fine-tune"], 1, tmp_path / "b"
    )
    assert again.tables["tuning"].equals(found.tables["tuning"])
    assert json.loads(found.tables["tuning"]["chosen"][0])["training.learning_rate"] > 1e-4


def test_a_site_left_out_has_no_say_and_all_its_patients_are_scored(tmp_path):
    table, sections = visits(), {"compare": {"leave_site_out": True}}
    found = wardround.compare(study(table, **sections), ["default"], 1, tmp_path / "a")
    folder = found.folder / "default/without-Cork"
    rows = pd.read_csv(folder / "predictions.csv").query("site == 'Cork'")
    assert rows["patient"].nunique() == 30
    ours = found.tables["left_out"].set_index("site").loc["Cork", "mean"]
    assert ours == pytest.approx(root_mean_squared_error(rows["observed"], rows["predicted"]))
    without = wardround.run(study(table[table["clinic"] != "Cork"]), tmp_path / "b")
    ours, theirs = weights(SimpleNamespace(folder=folder)), weights(without)
    assert ours.keys() == theirs.keys() and all((ours[k] == theirs[k]).all() for k in ours)


def test_subgroups_need_not_be_features_and_labels_get_calibration(tmp_path):
    data = {"targets": ["state"], "kind": "class", "features": ["lab"], "subgroups": ["arm", "age"]}
    table = visits(200)
    found = wardround.compare(study(table, data), ["default", "last-value"], 1, tmp_path)
    rows = pd.read_csv(tmp_path / "default/seed-0/predictions.csv")
    drug = rows[rows["patient"].isin(table.loc[table["arm"] == "drug", "id"])]
    groups = found.tables["subgroups"].query("method == 'default' and metric == 'accuracy'")
    assert groups.set_index("group").loc["drug", "mean"] == pytest.approx(
        (drug["observed"] == drug["predicted"]).mean()
    )
    assert groups["column"].value_counts().to_dict() == {"age": 3, "arm": 2}
    assert {"brier", "calibration_slope", "auc"} <= set(found.summary["metric"])


def test_methods_scored_on_other_examples_get_no_verdict(tmp_path):
    arms = {"now": {"task": {"predict": "same-visit"}}}
    found = wardround.compare(study(arms=arms), ["ridge", "now+ridge"], 2, tmp_path)
    assert found.differences.empty
    assert "scored on other examples" in found.verdicts[0]


def test_the_same_method_twice_cannot_be_told_apart(tmp_path):
    found = wardround.compare(study(), ["fine-tune", "fedavg"], 3, tmp_path)
    assert set(found.differences["verdict"]) == {"undecided"}
    assert "cannot be told apart from fedavg" in found.verdicts[0]


def test_the_synthetic_cohort_has_adnis_shape_and_sparsity_finds_its_truth(tmp_path):
    small = {"data.synthetic.features": 200, "data.synthetic.informative": 20}
    cohort = (
        wardround.load_study("synthetic-adni", small)
        .data.synthetic.create("cohorts", object)
        .table()
    )
    assert cohort.groupby("month").size().tolist() == [812, 733, 728, 326, 641, 454, 251]
    scenario = wardround.check("synthetic-adni", set=small)
    pairs = set(zip(scenario.index["from_time"], scenario.index["time"], strict=True))
    assert pairs == {(0, 12), (6, 18), (12, 24), (18, 36), (24, 48)}
    assert len(scenario.columns.numbers) == 200
    result = wardround.run(
        "synthetic-adni-small", tmp_path, set=small | {"strategies.dmopwc.l21": 0.05}
    )
    assert pd.read_csv(tmp_path / "features.csv")["input"].head(7).str.startswith("signal").all()
    assert "synthetic" in result.notes[0]


@needs_shared
def test_flambys_heart_recipe_lands_within_its_published_spread(tmp_path):
    table = SHARED / "data/heart_disease/flamby_split.csv"
    found = wardround.compare(ROOT / "examples/flamby-heart.toml", out=tmp_path, table=table)
    accuracy = found.summary.query("metric == 'accuracy'").set_index("method")["mean"]
    assert 0.7913 <= accuracy["flamby-pooled"] <= 0.7993  # The lowest and highest published seed.
    assert accuracy["flamby-fedavg"] == pytest.approx(0.748, abs=0.027)
    assert accuracy["default"] >= 0.785


def test_a_run_inside_a_comparison_equals_the_same_run_alone(tmp_path):
    assert_runs_inside_equal_runs_alone(tmp_path, "local")
