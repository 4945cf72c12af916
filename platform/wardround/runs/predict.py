"""`wardround predict`: forecasts for any patients, from the run folder alone."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from wardround.data.source import data_source
from wardround.errors import InputError
from wardround.examples.arrays import Codebook
from wardround.forecasting.predictor import Predictor
from wardround.learning.devices import threads_for
from wardround.runs.folder import ReadOnlyError, RunFolder
from wardround.runs.folder.model_file import load_model
from wardround.runs.new_table import one_run, study_for_table
from wardround.runs.results.tables import write_table
from wardround.strategy import overrides

BLOCK = 2**16
OTHER_FORMATS = (".gz", ".parquet", ".pq", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def predict(
    folder: RunFolder,
    table: Any,
    out: Path | None,
    times: ArrayLike | None,
    keys: Mapping[str, Any],
) -> pd.DataFrame:
    study = study_for_table(one_run(folder), table, keys)
    if study.data.table is not None:  # The store may be out of reach, or have moved on.
        study = study.with_data(store=None)
    ahead: list[float] = np.ravel(() if times is None else times).astype(float).tolist()
    if ahead and not (study.task.forecasts and all(0 < x < math.inf for x in ahead)):
        raise InputError("--ahead is a time above zero, and only for a model that forecasts.")
    taken = out and out.exists() and str(out.resolve()) not in folder.predicted()
    if out and (taken or not out.absolute().parent.is_dir()):
        raise InputError(f"{out} exists already, or its folder does not. Choose another --out.")
    if out and out.suffix.lower() in OTHER_FORMATS:
        raise InputError(
            f"--out is a CSV file, so {out.name} would not open. End its name in .csv."
        )
    model, past = load_model(folder, study)
    ahead = ahead or study.task.horizons or [model.encoding.time_unit]
    cases = data_source().cases(study, past, ahead)
    predictor, examples = Predictor(cases, model), cases.examples
    with threads_for(len(model.weights) * min(len(examples), BLOCK) / 64):
        blocks = (examples[start : start + BLOCK] for start in range(0, len(examples), BLOCK))
        values = np.concatenate([*map(predictor.forecast, blocks)])
    outcome = replace(predictor.outcome, codebook=Codebook())  # Only the labels that it knows.
    parts = [
        cases.index.assign(target=target, **outcome.predictions(values, t, past.spelling))
        for t, target in enumerate(study.data.targets)
    ]
    found = pd.concat(parts).sort_index(kind="stable")
    found = found.sort_values(["site"], kind="stable", ignore_index=True)
    notes = found.attrs["notes"] = list(cases.notes)
    if any(overrides(strategy, "own") for strategy in study.running(model.encoding.solved)):
        notes.append("These come from the shared model, without any site's own changes.")
    if out:
        try:
            folder.note_predicted(out.resolve())
        except ReadOnlyError:
            notes.append(f"{folder} is read-only, so a purge will not find {out}.")
        write_table(out, found)
    if study.data.table is None:
        data_source().add_rows(study, "predictions", found.assign(stage=len(past.stage_names)))
    return found
