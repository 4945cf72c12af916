"""`wardround predict`: forecasts for any patients, from the run folder alone."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wardround import plugins
from wardround.errors import InputError
from wardround.examples.predictor import Predictor
from wardround.examples.scenario import Cases
from wardround.learning.threads import threads_for
from wardround.runs import folder as folders
from wardround.runs.folder.model_file import load_model
from wardround.runs.new_table import later_study, one_run
from wardround.runs.results.tables import forecast_columns, write_table
from wardround.strategy import overrides

WRITTEN = "predicted.json"
"""Lists the files that `predict` has written, so that `purge` can find them."""
BLOCK = 2**16
OTHER_FORMATS = (".gz", ".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def predict(
    folder: Path, table: Any, out: Path | None, times: ArrayLike | None, keys: Mapping[str, Any]
) -> pd.DataFrame:
    study = later_study(one_run(folder), table, keys)
    if study.data.table is not None:  # The store may be out of reach, or have moved on.
        study = study.with_data(store=None)
    ahead: list[float] = np.ravel(() if times is None else times).astype(float).tolist()
    if ahead and not (study.task.forecasts and all(0 < x < math.inf for x in ahead)):
        raise InputError("--ahead is a time above zero, and only for a model that forecasts.")
    if out and (
        not out.absolute().parent.is_dir()
        or (out.exists() and str(out.resolve()) not in written(folder))
    ):
        raise InputError(f"{out} exists already, or its folder does not. Choose another --out.")
    if out and out.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"--out is a CSV file, so {out.name} would not open. End its name in .csv."
        )
    state, known = load_model(folder, study)
    ahead = ahead or study.task.horizons or [state.encoding.time_unit]
    cases: Cases = plugins.find("builders", "cases")(study, known, ahead)
    predictor, examples = Predictor(cases, state), cases.examples
    with threads_for(len(state.weights) * min(len(examples), BLOCK) / 64):
        blocks = (examples[start : start + BLOCK] for start in range(0, len(examples), BLOCK))
        values = np.concatenate([*map(predictor.forecast, blocks)])
    labels, parts = sorted(known.spelling, key=cases.codebook.labels.index), []
    for t, target in enumerate(study.data.targets):
        columns = forecast_columns(values, t, state.encoding, labels, known.spelling)
        parts.append(cases.index.assign(target=target, **columns))
    found = (
        pd.concat(parts)
        .sort_index(kind="stable")
        .sort_values(["site"], kind="stable", ignore_index=True)
    )
    found.attrs["notes"] = list(cases.notes)
    if any(overrides(strategy, "own") for strategy in study.method()):
        found.attrs["notes"].append(
            "These come from the shared model, without any site's own changes."
        )
    if out:
        with folders.locked(folder):
            folders.write_text(
                folder / WRITTEN, json.dumps(sorted({*written(folder), str(out.resolve())}))
            )
        write_table(out, found)
    if study.data.table is None:
        plugins.find("builders", "add")(
            study, "predictions", found.assign(stage=len(known.stage_names))
        )
    return found


def written(folder: Path) -> list[str]:
    path = folder / WRITTEN
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else []
