"""`wardround grade`: one page with the items in it, which saves a label file."""

import base64
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from wardround import runs, seeds
from wardround.analysis.grading import tasks
from wardround.data.scenario import Items
from wardround.data.source import data_source
from wardround.disk import write_text
from wardround.errors import InputError
from wardround.report.pages import render
from wardround.runs.folder import RunFolder
from wardround.runs.folder.model_file import load_model
from wardround.runs.new_table import one_run
from wardround.study import Study
from wardround.text import figure, inert

MOST_TASKS, MOST_VALUES, MOST_BYTES = 5000, 40, 2**29


@dataclass(frozen=True)
class Page:
    """A grading page that has been written."""

    path: Path
    tasks: pd.DataFrame
    """`item`, or `first, second`, in the order in which they are shown."""


def write_grading_page(
    study: Study, out: Path, classes: bool, count: int, site: str | None, run: RunFolder | None
) -> Page:
    if not 1 <= count <= MOST_TASKS:
        raise InputError(
            f"--count should be from 1 to {MOST_TASKS:,}. Make several pages for more."
        )
    if out.exists() or not out.absolute().parent.is_dir():
        raise InputError(f"{out} exists already, or its folder does not. Choose another --out.")
    if classes and run:
        raise InputError("--run chooses pairs, so it does not go with --classes.")
    study = _as_trained(study, run) if run else study
    model, past = load_model(run, study) if run else (None, None)
    items = data_source().items(study, past)
    index, seed = tasks.choose_site(items, site), items.study.seed
    if classes:
        shown = seeds.generator(seed, "items to grade").permutation(index.index)[:, None]
        shown = shown[np.argsort(np.isin(shown[:, 0], items.graded), kind="stable")][:count]
    elif model:
        shown = tasks.informative_pairs(items, index, count, seed, model)
    else:
        # Held-out items need comparisons only if there is no label to judge a model by.
        wanted = (index["split"] == "train") | bool(np.isnan(items.examples.targets).all())
        shown = tasks.random_pairs(items, index[wanted], count, seed)
    if not len(shown):
        raise InputError("There are no two training items at one site that are yet to be compared.")
    shown = seeds.generator(seed, "sides").permuted(shown, axis=1)  # Graders favour a side.
    names = items.index["item"].to_numpy(object)[shown]
    used, places = np.unique(shown, return_inverse=True)
    content = {"tasks": places.tolist(), "choices": _choices(items) if classes else None}
    content["id"] = f"{seeds.key(names.tolist(), content['choices']):016x}"
    content["items"] = _cards(items, used)
    write_text(out, render("grade.html", name="Wardround grading", content=content))
    return Page(out, pd.DataFrame(names, columns=["item"] if classes else ["first", "second"]))


def _as_trained(study: Study, run: RunFolder) -> Study:
    """Returns the run's own study, with the table and labels that `study` has now."""
    trained = runs.recorded_study(one_run(run))
    now = {key: getattr(study.data, key) for key in ("table", "comparisons", "grades")}
    return trained.with_data(**now)


def _choices(items: Items) -> list[dict[str, str]]:
    levels = [f"{x:g}" if isinstance(x, float) else x for x in items.study.data.levels or ()]
    labels = levels or [items.spelling[label] for label in items.codebook.labels]
    if len(labels) < 2:
        raise InputError(
            '--classes needs grades to offer. Set data.kind = "grade" and data.levels.'
        )
    return [{"text": label, "cell": inert(label)} for label in labels]


def _cards(items: Items, rows: np.ndarray) -> list[dict[str, Any]]:
    """Returns each item's images and values, but no name or label, which would sway graders."""
    columns, cards, size = items.columns, [], 0
    for row in rows.tolist():
        example = items.examples[row : row + 1]
        numbers = zip(columns.numbers[:MOST_VALUES], example.numbers[0].tolist(), strict=False)
        words = zip(columns.categories, items.codebook.levels, example.categories[0], strict=True)
        values = [(n, figure(x)) for n, x in numbers] + [(n, own[i] or "-") for n, own, i in words]
        pictures = zip(items.originals, example.pictures[0].tolist(), strict=True)
        images = [_encoded(show(number)) for show, number in pictures if number >= 0]
        if (size := size + sum(map(len, images))) > MOST_BYTES:
            raise InputError(f"The page would be over {MOST_BYTES // 2**20} MB. Lower --count.")
        cell = inert(items.index["item"].iloc[row])
        cards.append({"cell": cell, "images": images, "values": values[:MOST_VALUES]})
    return cards


def _encoded(pixels: np.ndarray) -> str:
    if pixels.ndim == 4:  # A volume shows as its three middle slices.
        pixels = np.hstack([pixels[..., 0].take(len(pixels) // 2, axis) for axis in range(3)])
    kind, file = "png" if len(pixels) <= 256 else "jpeg", io.BytesIO()
    Image.fromarray(pixels).save(file, kind, quality=92)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
