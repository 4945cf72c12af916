"""A model after its run: update, predict and purge."""

import shutil

import numpy as np
import pandas as pd
import pytest

import wardround
from helpers import COLUMNS, cli, contents, graded_items, judgments, visits, weights, write_study
from wardround import InputError
from wardround.data.ledger import person_key
from wardround.runs.folder import File

TABLE = visits(150)
EDGES = {"by": "time", "edges": [4, 7, 10, 13]}
EARLY = TABLE[TABLE["week"] < 13]
LATE = TABLE[TABLE["id"].isin(TABLE.loc[TABLE["week"] >= 13, "id"])]
GRADES = {"targets": ["grade"], "kind": "grade"}


def assert_same_model(ours, theirs):
    assert weights(ours).keys() == weights(theirs).keys()
    for name, value in weights(theirs).items():
        assert weights(ours)[name] == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        ({}, {"model": "mlp", "strategies": [{"name": "dmopwc", "horizon": 5}]}),
        ({"site": None}, {}),
        (GRADES, {"model": "mlp", "strategies": ["replay", "fedadam"]}),
        ({}, {"model": "progressive"}),
        ({}, {"model": {"name": "node", "cell": "gru"}, "strategies": ["ewc"]}),
    ],
    ids=str,
)
def test_four_stages_and_an_update_give_the_model_of_five(run, data, keys):
    whole, first = (run(table, data, stream=EDGES, **keys) for table in (TABLE, EARLY))
    before = contents(first.folder)
    updated = wardround.update(first.folder, LATE)
    assert_same_model(updated, whole)
    assert contents(first.folder / "versions/4") == before
    assert updated.metrics["stage"].unique().tolist() == [1, 2, 3, 4, 5]
    with pytest.raises(InputError, match="already, by stage 5"):
        wardround.update(first.folder, LATE[::-1])
    assert contents(first.folder) == contents(first.folder / "versions/5")


def test_an_update_may_bring_a_new_site_new_categories_and_new_labels(run):
    table = TABLE.assign(batch=1 + (TABLE["clinic"] == "Bern"))
    table.loc[table["batch"] == 2, "arm"] = "other"
    table.loc[table["batch"] == 1, "grade"] = table["grade"].clip(lower=1)
    keys = {
        "model": "mlp",
        "strategies": ["der", "dmopwc"],
        "stream": {"by": "batch", "batch": "batch", "stages": 2},
    }
    first = run(table[table["batch"] == 1], GRADES, **keys)
    assert_same_model(
        wardround.update(first.folder, table[table["batch"] == 2].drop(columns="batch")),
        run(table, GRADES, **keys),
    )


def test_an_update_trains_on_the_comparisons_of_its_new_items(run):
    items = graded_items().assign(batch=lambda t: 1 + (t["clinic"] == "b"))
    data = (
        dict.fromkeys(["patient", "time"])
        | GRADES
        | {"item": "item", "features": ["x*"], "split": "split"}
    )
    pairs, keys = judgments(items), {"stream": {"by": "batch", "batch": "batch", "stages": 2}}
    old = items[items["batch"] == 1]
    first = run(old, data | {"comparisons": pairs[pairs["first"].isin(old["item"])]}, **keys)
    updated = wardround.update(first.folder, items, set={"data.comparisons": pairs})
    assert_same_model(updated, run(items, data | {"comparisons": pairs}, **keys))


def test_an_update_that_is_cut_short_keeps_the_old_model_and_resumes(run, tmp_path, monkeypatch):
    whole, first = (run(table, stream=EDGES) for table in (TABLE, EARLY))
    LATE.to_csv(tmp_path / "late.csv", index=False)
    before = contents(first.folder)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("wardround.runs.results.writing.save_model", lambda *_: 1 / 0)
        wardround.update(first.folder, tmp_path / "late.csv")
    assert contents(first.folder) == before
    assert_same_model(wardround.resume(first.folder), whole)


@pytest.mark.parametrize(
    ("data", "model"),
    [({}, "basis"), (GRADES, "progressive"), ({}, {"name": "node", "cell": "gru"})],
)
def test_predict_repeats_the_runs_own_forecasts_from_the_folder_alone(run, tmp_path, data, model):
    result = run(TABLE, data, model=model)
    expected = result.predictions.groupby("patient").tail(1).query("time - from_time == 3")
    history = TABLE.merge(
        expected[["patient", "from_time"]], left_on="id", right_on="patient"
    ).query("week <= from_time")
    found = wardround.predict(
        shutil.move(result.folder, tmp_path / "moved"), history, tmp_path / "out.csv", ahead=3
    )
    expected = expected.drop(columns="observed").sort_values("patient", ignore_index=True)
    assert len(expected) > 2 and list(pd.read_csv(tmp_path / "out.csv")) == list(expected)
    pd.testing.assert_frame_equal(
        found.sort_values("patient", ignore_index=True), expected, check_dtype=False, atol=1e-4
    )


def test_predict_takes_new_patients_without_a_site_or_a_target_and_keeps_ids_as_text(run, tmp_path):
    result = run(TABLE, task={"predict": "same-visit"})
    (tmp_path / "new.csv").write_text(
        "ID;week;age;arm;lab\n=1+1;0;55;unheard of;\n007;9;88;drug;4,5\n"
    )
    arguments = "predict", result.folder, tmp_path / "new.csv", "--out"
    assert cli(*arguments, tmp_path / "out.csv").returncode == 0
    found = pd.read_csv(tmp_path / "out.csv", dtype={"patient": str}).set_index("patient")
    assert {*found.index} == {"'=1+1", "007"} and (found["lower"] < found["upper"]).all()
    with pytest.raises(InputError, match="exists already"):
        wardround.predict(result.folder, TABLE, tmp_path / "new.csv")
    with pytest.raises(InputError, match="no column 'age'"):
        wardround.predict(result.folder, TABLE.drop(columns="age"))


def traces(folder, patient, site):
    key = np.uint64(person_key(site.lower(), patient)).tobytes()
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {
        path.name
        for path in files
        if patient.encode() in path.read_bytes() or key in path.read_bytes()
    }


def test_after_a_purge_no_managed_file_has_the_patient(tmp_path):
    (tmp_path / "store").mkdir()
    (file := tmp_path / "store/visits.csv").write_text(
        "An export\n\n" + EARLY.to_csv(index=False, sep=";")
    )
    keys = {"forms": {"visits": {"columns": ["age"]}}, "strategies": ["replay"], "stream": EDGES}
    study = wardround.Study(data=COLUMNS | {"store": tmp_path / "store"}, **keys)
    result = wardround.run(study, tmp_path / "run")
    wardround.update(result.folder, LATE)
    wardround.predict(result.folder, TABLE, tmp_path / "out.csv")
    drawn = result.report.read_text().partition('data-patient="')[2][:4]
    trained = LATE[~LATE["id"].isin(result.predictions["patient"]) & (LATE["clinic"] == "Cork")][
        "id"
    ].iloc[0]
    sites = TABLE.groupby("id")["clinic"].first()
    assert {"report.html", "predictions.csv", "out.csv", "visits.csv"} <= traces(
        tmp_path, drawn, sites[drawn]
    )
    assert "checkpoint.safetensors" in traces(tmp_path, trained, "Cork")

    assert wardround.purge(result.folder, drawn).models.empty
    done = cli("purge", result.folder, trained)
    assert "versions/4 learned from the patient" in done.stdout and "--retrain" in done.stdout
    assert not traces(tmp_path, drawn, sites[drawn]) and not traces(tmp_path, trained, "Cork")
    rest = EARLY[~EARLY["id"].isin([drawn, trained])]
    assert file.read_text() == "An export\n\n" + rest.to_csv(index=False, sep=";")
    assert wardround.resume(result.folder).metrics["stage"].max() == 5


def test_retraining_gives_the_model_of_a_cohort_without_the_patient(tmp_path):
    late = pd.concat([LATE, visits(30, seed=1).assign(id=lambda t: "new-" + t["id"])])
    results = []
    for name, gone in ("with", []), ("without", ["new-p004", "p003"]):
        (folder := tmp_path / name).mkdir()
        study = write_study(folder, EARLY[~EARLY["id"].isin(gone)], stream=EDGES)
        late[~late["id"].isin(gone)].to_csv(folder / "late.csv", index=False)
        results.append(
            wardround.update(wardround.run(study, folder / "run").folder, folder / "late.csv")
        )
    folder, first = results[0].folder, results[0].folder / "versions/4" / File.MODEL
    stamp = first.stat().st_mtime_ns
    assert wardround.purge(folder, "new-p004").models["stage"].tolist() == [5, 5]
    assert (
        wardround.purge(folder, "new-p004", retrain=True).retrained
        and first.stat().st_mtime_ns == stamp
    )
    assert wardround.purge(folder, "p003", retrain=True).retrained
    assert_same_model(*results)
    assert wardround.purge(folder, "p003").models.empty
    with pytest.raises(InputError, match="in no example"):
        wardround.purge(folder, "nobody")


def newcomer(split):
    rows = {"week": [0, 3], "score": [25.0, 24.0], "lab": 4.0, "age": 70, "arm": "drug"}
    return pd.DataFrame(rows).assign(id="new", clinic="Bern", split=split)


def test_a_small_update_does_not_narrow_the_intervals(run):
    def width():
        found = wardround.predict(folder, TABLE, ahead=3)
        return (found["upper"] - found["lower"]).mean()

    folder = run(TABLE.assign(split="train"), {"split": "split"}).folder
    before, new = width(), newcomer("train")
    new.loc[1, "score"] = wardround.predict(folder, new[:1], ahead=3)["predicted"].item()
    wardround.update(folder, new)
    assert width() > 0.95 * before


@pytest.mark.parametrize("data", [{}, GRADES], ids=["score", "grade"])
@pytest.mark.parametrize("split", ["test", "validation"])
def test_an_update_without_a_training_patient_leaves_the_weights(run, data, split):
    first = run(TABLE.assign(split="train"), data | {"split": "split"})
    before = weights(first)
    updated = wardround.update(first.folder, newcomer(split).assign(grade=2))
    assert any("weights are unchanged" in note for note in updated.notes)
    assert all((value == weights(updated)[name]).all() for name, value in before.items())
    assert len(pd.read_csv(first.folder / "features.csv"))


def test_predict_notes_unseen_categories_only_and_takes_numpy_times(run):
    folder = run(TABLE).folder
    assert wardround.predict(folder, TABLE, ahead=np.int64(3)).attrs["notes"] == []
    found = wardround.predict(folder, TABLE.replace("drug", "Surgery"), ahead=np.array([3, 6]))
    assert len(found) == 300
    assert found.attrs["notes"] == [
        "Values of 'arm' that the model has not seen, and ignores: 'surgery'."
    ]


def test_predict_needs_no_graders_columns(run):
    items = graded_items().assign(one=lambda t: t["grade"], two=lambda t: t["grade"])
    data = {"patient": None, "time": None, "item": "item", "features": ["x*"]}
    folder = run(items, data | GRADES | {"graders": ["one", "two"]}).folder
    assert len(wardround.predict(folder, items.drop(columns=["one", "two", "grade"]))) == 400


@pytest.mark.parametrize("part", [".", "fedavg/seed-0"])
def test_a_purged_comparison_refuses_to_go_on(tmp_path, part):
    study, out = write_study(tmp_path, TABLE, training={"rounds": 1}), tmp_path / "out"
    wardround.compare(study, "fedavg", 2, out)
    wardround.purge(out / part, "p003")
    with pytest.raises(InputError, match="a patient was purged"):
        wardround.resume(out)
    with pytest.raises(InputError, match="a patient was purged"):
        wardround.compare(study, "fedavg,ewc", 2, out)


def test_a_later_wide_table_may_have_other_visits(run):
    long = TABLE.assign(week=TABLE.groupby("id").cumcount())
    wide = long.pivot(index=["id", "clinic", "age", "arm"], columns="week", values=["lab", "score"])
    wide.columns = [f"{column}_v{visit}" for column, visit in wide.columns]
    marks = {f"_v{visit}": visit for visit in range(4)}
    folder = run(wide.filter(regex="[0-3]$"), {"wide": marks}).folder
    for visits_ in ([0, 1], [0, 1, 2, 3, 4]):
        pd.testing.assert_frame_equal(
            wardround.predict(folder, wide.filter(regex=f"{visits_}$")),
            wardround.predict(folder, long[long["week"].isin(visits_)]),
        )
    with pytest.raises(InputError, match=r"'_v4' look like a further visit.*data\.wide"):
        wardround.predict(folder, wide, set={"data.wide": marks | {"_v3": 3.5}})
    assert "further visit, at 4" in wardround.update(folder, wide).notes[0]
