"""The default at other sizes, orders and inputs than a usual cohort's, beside scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV
from sklearn.metrics import log_loss

import wardround
from helpers import FLAT, final

BATCHES = {"by": "batch", "batch": "batch"}
CLASSES = FLAT | {"kind": "class"}
PIXELS, DIGITS = load_digits(return_X_y=True)


def table_of(x, y, test=400):
    random, named = (
        np.random.default_rng(1),
        pd.DataFrame(y).add_prefix("y").rename(columns={"y0": "y"}),
    )
    rest = {"id": range(len(x)), "clinic": random.integers(3, size=len(x))}
    rest |= {
        "batch": random.integers(2, size=len(x)),
        "split": ["test"] * test + ["train"] * (len(x) - test),
    }
    return pd.concat([pd.DataFrame(x).add_prefix("x"), named, pd.DataFrame(rest)], axis=1)


def digits(order=range(10)):
    shuffled = np.random.default_rng(0).permutation(len(DIGITS))
    table = table_of(PIXELS[shuffled], DIGITS[shuffled])
    return table.assign(batch=np.argsort(order)[table["y"]] // 2, image=shuffled)


@pytest.mark.parametrize(
    "features, rows, targets, truth",
    [
        (10, 100, 1, "sparse"),
        (10, 20_000, 1, "sparse"),
        (20, 500, 12, "sparse"),
        (200, 600, 1, "dense"),
        (600, 400, 1, "factors"),
        (2000, 600, 1, "sparse"),
        (6000, 600, 1, "sparse"),
    ],
)
def test_scores_are_within_five_percent_of_pooled_lasso_and_ridge(
    run, features, rows, targets, truth
):
    random = np.random.default_rng(0)
    causes = x = random.normal(size=(rows + 400, features))
    weights = random.normal(size=(features, targets)) * (3 / features) ** 0.5
    if truth == "sparse":
        weights = 0.6 * np.sign(weights) * (random.random(weights.shape).argsort(0).argsort(0) < 8)
    if truth == "factors":
        causes, weights = random.normal(size=(len(x), 4)), np.ones((4, 1))
        x = x + causes @ random.normal(0, 0.2, (4, features))
    y = causes @ weights + random.normal(size=(len(x), targets))
    result = run(
        table_of(x, y),
        FLAT | {"targets": ["y", *(f"y{t}" for t in range(1, targets))]},
        stream=BATCHES,
    )
    peers = [
        np.mean(
            [
                np.mean((peer.fit(x[400:], own[400:]).predict(x[:400]) - own[:400]) ** 2) ** 0.5
                for own in y.T
            ]
        )
        for peer in (LassoCV(cv=3, alphas=10, eps=0.03), RidgeCV(np.logspace(-1, 5, 13)))
    ]
    ours = result.summary.groupby("metric")["model"].mean()
    assert ours["rmse"] < 1.05 * min(peers)


@pytest.mark.parametrize("classes, features", [(2, 10), (22, 20), (200, 20), (5, 400)])
def test_classes_that_arrive_are_within_three_points_of_pooled_models(run, classes, features):
    random = np.random.default_rng(0)
    y = random.integers(classes, size=1400 + 40 * classes)
    x = random.normal(size=(classes, features))[y] * (0.2 if features > 20 else 0.8)
    x += random.normal(size=x.shape)
    result = run(table_of(x, y, 1000).assign(batch=y * 3 // classes), CLASSES, stream=BATCHES)
    peers = [
        own.fit(x[1000:], y[1000:]) for own in (LinearDiscriminantAnalysis(), LogisticRegression())
    ]
    assert final(result, "accuracy") > max(own.score(x[:1000], y[:1000]) for own in peers) - 0.03
    chances = result.predictions[[f"p_{label}" for label in range(classes)]]
    best = min(
        log_loss(y[:1000], own.predict_proba(x[:1000]), labels=range(classes)) for own in peers
    )
    assert (
        log_loss(result.predictions["observed"].astype(int), chances, labels=range(classes))
        < best + 0.06
    )


@pytest.mark.parametrize("pictured", [False, True], ids=["columns", "images"])
def test_neither_the_order_of_classes_nor_the_sites_change_the_labels(run, tmp_path, pictured):
    np.save(
        tmp_path / "x.npy", (PIXELS.reshape(-1, 8, 8).repeat(2, 1).repeat(2, 2) * 15).astype("u1")
    )
    data = CLASSES | {"site": None}
    data |= (
        {"features": [], "images": "image", "image_file": tmp_path / "x.npy"} if pictured else {}
    )
    found = [
        run(
            digits(order).query("y < 4" if pictured else "y < 10"),
            data,
            stream=BATCHES,
            sites={"count": count, "partition": "label-skewed"},
        )
        for order, count in ((range(10), 5), (range(9, -1, -1), 2))
    ]
    assert final(found[0], "accuracy") > 0.97
    first, second = (x.predictions.set_index("patient")["predicted"].sort_index() for x in found)
    assert first.equals(second)


@pytest.mark.parametrize("model, least", [("basis", 0.97), ("mlp", 0.9)])
def test_an_update_with_only_a_new_label_keeps_the_old_ones(run, model, least):
    table = digits().query("y < 4")
    folder = run(table.query("y < 3"), CLASSES, model=model, training={}).folder
    result, test = wardround.update(folder, table.query("y == 3")), table.query("split == 'test'")
    found = wardround.predict(folder, test.drop(columns="y")).astype(
        {"patient": int, "predicted": int}
    )
    assert (found["predicted"] == table["y"][found["patient"]].to_numpy()).mean() > least
    assert result.summary.set_index("metric")["n"]["accuracy"] == len(test)
    page, new = result.report.read_text(), (test["y"] == 3).sum()
    assert f"{len(table)} patients" in page and f"{new} test examples alone" in page


def test_a_network_of_images_keeps_classes_that_fine_tuning_forgets(run, tmp_path):
    np.save(tmp_path / "x.npy", (PIXELS.reshape(-1, 8, 8) * 15).astype("u1"))
    data = CLASSES | {"features": [], "images": "image", "image_file": tmp_path / "x.npy"}
    keys = {"model": {"name": "siamese", "encoder": "mlp"}, "stream": BATCHES, "training": {}}
    ours, plain = (
        run(digits().query("y < 6"), data, strategies=x, **keys) for x in (["default"], [])
    )
    assert final(ours, "accuracy") > 0.8 > 0.5 > final(plain, "accuracy")


@pytest.mark.parametrize("method", ["default", "ridge"])
@pytest.mark.parametrize("model", [{}, {"encoder": "test_vit", "size": 32}], ids=str)
def test_images_count_beside_the_columns(run, tmp_path, method, model):
    random = np.random.default_rng(0)
    x, level = random.normal(size=(300, 1)), random.uniform(-1, 1, 300)
    stripes = (
        128
        + 50 * (1 + level[:, None, None]) * (np.arange(16) // 2 % 2)
        + random.normal(0, 5, (300, 16, 16))
    )
    np.save(tmp_path / "x.npy", stripes.clip(0, 255).astype("u1"))
    table, data = table_of(x, x[:, 0] + 2 * level, 100), FLAT | {"image_file": tmp_path / "x.npy"}
    result = run(table, data, strategies=[method], model=model)
    assert result.study.model.name == "analytic"
    assert final(result, "rmse") < 0.6  # The columns alone leave 1.15, and the images alone 1.


def test_each_named_batch_is_a_stage(run):
    table = digits().assign(batch=lambda t: "batch " + (t["id"] % 10).astype(str))
    assert (
        wardround.check(wardround.Study(data=CLASSES | {"table": table}, stream=BATCHES)).stages
        == 10
    )


def test_batches_beyond_a_hundred_are_merged_with_a_note():
    study = wardround.Study(
        data=CLASSES | {"table": digits().eval("batch = id % 120")}, stream=BATCHES
    )
    found = wardround.check(study)
    assert found.stages == 100
    assert any("120 batches" in note for note in found.notes)


def test_a_stage_takes_four_messages_and_one_triangle(run):
    x = np.random.default_rng(0).normal(size=(600, 5))
    table, data = table_of(x, x[:, :3] + x[:, 3:4] ** 2), FLAT | {"targets": ["y", "y1", "y2"]}
    result = run(table, data, model="linear", stream=BATCHES, privacy={"min_patients": 1})
    log = pd.read_csv(result.folder / "sent.csv")
    after = log["stage"] > result.metrics["stage"].max()
    assert {*log["message"][after]} == {"effects"}
    for _, sent in log[~after].groupby(["site", "stage"]):
        assert not sent.duplicated(["message", "name"]).any()
        assert [*sent["message"].unique()] == ["survey", "summarise", "calibrate", "score"]
        assert sent[sent["name"].str.startswith("gram")]["shape"].tolist() == [str(6 * 7 // 2)]


def test_keys_that_the_data_gives_no_effect_are_reported():
    data = CLASSES | {"table": digits(), "image_size": 32, "bounds": {"y": [0, 9]}}
    notes = wardround.check(wardround.Study(data=data, stream={"by": "none", "stages": 3})).notes
    for key in "data.image_size", "data.bounds", "stream.stages":
        assert any(note.startswith(f"No effect: {key}") for note in notes)


def test_settings_without_effect_are_reported(run):
    keys = {"strategies": ["default", "fedprox"], "faults": {"late": 0.1}, "curriculum": {}}
    (note,) = (x for x in run(digits(), CLASSES, model="linear", **keys).notes if "No effect" in x)
    assert all(x in note for x in ("training.rounds", "'fedprox'", "faults.late", "[curriculum]"))
    assert not any(
        "No effect" in x for x in run(digits(), CLASSES, model="linear", training={}).notes
    )
