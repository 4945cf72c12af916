"""The grading page in a real browser, from clicks to a trained model."""

import shutil

import numpy as np
import pandas as pd
import pytest
import tomli_w
from PIL import Image
from playwright.sync_api import sync_playwright

import wardround
from helpers import cli, final, graded_items

BRIGHTNESS = """() => Promise.all([...document.images].map(async image => {
    await image.decode();
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(image, 0, 0, 1, 1);
    return context.getImageData(0, 0, 1, 1).data[0];
}))"""
LEVELS = ["none", "</script><b>mild", "=severe"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium")
    with sync_playwright() as driver:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND"
        page, faults = (
            driver.chromium.launch(executable_path=chromium, args=[no_hosts]).new_page(),
            [],
        )
        page.on("pageerror", faults.append)
        page.on(
            "request",
            lambda x: x.url.startswith(("file:", "data:", "blob:")) or faults.append(x.url),
        )
        yield page
    assert not faults


@pytest.fixture
def study(tmp_path):
    """Images whose brightness is their severity. Only held-out ones have a grade."""
    table = graded_items(120).assign(
        item=lambda t: '=x,"' + t["item"], image=lambda t: t.index.map("{}.png".format)
    )
    for name, truth in zip(table["image"], table["truth"], strict=True):
        Image.new("L", (8, 8), int(np.clip(128 + 40 * truth, 0, 255))).save(tmp_path / name)
    table["grade"] = table["grade"].map(LEVELS.__getitem__).where(table["split"] != "train")
    table.to_csv(tmp_path / "items.csv", index=False)
    data = {
        "table": "items.csv",
        "item": "item",
        "images": "image",
        "image_size": 8,
        "split": "split",
    }
    data |= {
        "targets": ["grade"],
        "kind": "grade",
        "levels": LEVELS,
        "comparisons": "comparisons-*.csv",
    }
    (tmp_path / "study.toml").write_text(tomli_w.dumps({"data": data, "model": {"encoder": "mlp"}}))
    return tmp_path / "study.toml"


def sign_in(page, path):
    page.goto(path.as_uri())
    page.keyboard.type("Grader 1\n")


def save(page, folder):
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path


def test_clicks_and_keys_become_a_model_and_then_informative_pairs(page, study, tmp_path):
    assert cli("grade", study, "--out", tmp_path / "grade.html", "--count", 40).returncode == 0
    sign_in(page, tmp_path / "grade.html")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Backspace")
    for number in range(40):
        left, right = page.evaluate(BRIGHTNESS)
        if abs(left - right) < 9 or number % 2:
            page.keyboard.press(
                "ArrowDown"
                if abs(left - right) < 9
                else "ArrowLeft"
                if left > right
                else "ArrowRight"
            )
        else:
            page.locator(".card").nth(int(right > left)).click()
        if number == 20:
            save(page, tmp_path).rename(tmp_path / "comparisons-early.csv")
            page.reload()
            assert page.inner_text("#count") == "21 of 40"
    assert "All done" in page.inner_text("h1")
    saved = pd.read_csv(save(page, tmp_path))
    assert saved["first"].str.startswith("'=").all() and saved["winner"].isna().any()

    result = wardround.run(study, tmp_path / "run")
    assert final(result, "auc") > 0.95 and result.agreement["labels"][0] == 40
    pairs = wardround.grade(study, tmp_path / "next.html", count=30, run=result.folder).tasks
    done = {frozenset(x) for x in saved[["first", "second"]].map(lambda x: x[1:]).to_numpy()}
    assert len({frozenset(x) for x in pairs.to_numpy()} - done) == 30
    truth = graded_items(120).set_index("item")["truth"]
    ours, random = (
        abs(np.diff(x[["first", "second"]].map(lambda x: truth[x[-3:]]))).mean()
        for x in (pairs, saved)
    )
    assert ours < random


def test_classes_are_graded_by_number_keys(page, study, tmp_path):
    shown = wardround.grade(study, tmp_path / "grade.html", classes=True, count=30).tasks
    sign_in(page, tmp_path / "grade.html")
    assert page.locator("nav button").all_inner_texts() == [
        f"{i + 1}{x}" for i, x in enumerate(LEVELS)
    ]
    given = []
    for _ in range(30):
        given.append(int(np.digitize(page.evaluate(BRIGHTNESS)[0], [116, 168])))
        page.keyboard.press(str(given[-1] + 1))
    data = wardround.load_study(study).data.model_dump(exclude={"comparisons"})
    labels = wardround.check(wardround.Study(data=data | {"grades": save(page, tmp_path)})).labels
    read = dict(
        zip(labels.items["item"][labels.grades["item"]], labels.grades["value"], strict=True)
    )
    assert read == dict(zip(shown["item"], given, strict=True))
