"""model.safetensors and ledger.safetensors: all that it takes to use a model, and to go on."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from wardround.errors import InputError
from wardround.examples.arrays import Columns
from wardround.examples.encoder import build_network
from wardround.examples.encoding import Encoding
from wardround.examples.ledger import LEDGER, EarlierRun
from wardround.examples.scenario import Scenario
from wardround.federation.server.state import State
from wardround.payloads import Payload
from wardround.runs.folder import storage
from wardround.study import Study

LEDGER_FILE = "ledger.safetensors"
FLOATS = ("centre", "scale", "target_centre", "target_scale")


def save_model(folder: Path, scenario: Scenario, state: State) -> None:
    """The weights by name; the note has all else that it takes to use them."""
    assert state.layout
    study, encoding = scenario.study, state.encoding
    seen = {label for own in encoding.labels for label in own}
    facts = {
        "model": study.model.model_dump(),
        "blueprint": state.blueprint,
        "seed": study.seed,
        "task": study.task.model_dump(),
        "columns": dataclasses.asdict(scenario.columns),
        "inputs": encoding.names(scenario.columns),
        "encoding": {name: _listed(value) for name, value in vars(encoding).items()},
        "intervals": {name: _listed(x.numpy()) for name, x in state.intervals.items()},
        "spelling": {label: scenario.spelling.get(label, label) for label in sorted(seen)},
        "sites": dict(scenario.site_keys),
        "stages": scenario.stage_names,
    }
    tensors = state.layout.split(state.weights) | state.buffers
    storage.save(folder / storage.MODEL, Payload(facts, tensors))


def save_ledger(folder: Path, ledger: pd.DataFrame) -> None:
    columns = {name: ledger[name].to_numpy(kind, copy=True) for name, kind in LEDGER.items()}
    storage.save(folder / LEDGER_FILE, Payload.of(columns))


def load_ledger(folder: Path) -> pd.DataFrame:
    parts = storage.load(folder / LEDGER_FILE).parts()
    optional = {"zeros": 0, "visit": parts["example"]}
    return pd.DataFrame(optional | parts)[list(LEDGER)].astype(LEDGER)


def load_model(folder: Path, study: Study) -> tuple[State, EarlierRun]:
    """As much of the state as a forecast needs."""
    if not (folder / "report.html").exists():
        raise InputError(
            f"The run in {folder} is not finished. Go on with: wardround resume {folder}"
        )
    arrangement = study.arrangement()
    if arrangement.baseline or arrangement.isolates:
        raise InputError(
            f"{folder} is a baseline or 'site-only', for comparison, and has no shared model."
        )
    payload = storage.load(folder / storage.MODEL)
    facts, parts = payload.facts, payload.facts["encoding"]
    arrays = {name: np.array(parts[name], np.float64) for name in FLOATS}
    encoding = Encoding.restore(parts | arrays | {"inputs": np.array(parts["inputs"], np.int64)})
    columns = Columns.restore(facts["columns"])
    network = build_network(study.architecture(), encoding, columns, study.seed, facts["blueprint"])
    state = State(encoding, [], [], layout=network.layout, blueprint=facts["blueprint"])
    state.weights = network.layout.join(payload.tensors)
    state.buffers = {name: payload.tensors[name] for name in network.buffers()}
    state.intervals = {
        k: torch.tensor(np.array(x, np.float64)) for k, x in facts["intervals"].items()
    }
    named = facts["spelling"], facts["sites"], facts["stages"]
    return state, EarlierRun(columns, encoding.levels, *named, load_ledger(folder))


def _listed(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, np.ndarray):
        return (
            [_listed(x) for x in value]
            if value.ndim > 1
            else [None if math.isnan(x) else x for x in value.tolist()]
        )
    return value
