"""A small study for each model family, on data that is made up on the spot."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

Keys = dict[str, Any]
VISITS, SIDE, VOLUME_SIDE = 4, 32, 12


def families(folder: Path, patients: int = 48) -> dict[str, Keys]:
    """Builds each model family's study, by name, and writes their images into the folder."""
    random = np.random.default_rng(0)
    table = _visits(patients, random)
    for name, shape in ("images", (SIDE, SIDE, 3)), ("volumes", (VOLUME_SIDE,) * 3):
        level = 96 + 24 * table["score"].to_numpy().reshape(-1, 1, 1, 1)
        pixels = random.normal(level, 32, (len(table), *shape)).clip(0, 255)
        np.save(folder / f"{name}.npy", pixels.astype(np.uint8))
    columns = {"table": table, "site": "site", "features": ["x*"], "targets": ["score"]}
    visits = columns | {"patient": "id", "time": "week", "split": "split"}
    items = columns | {"item": "item", "split": "split", "comparisons": _compared(table, random)}
    # Without features, a forecast rests on the image encoder alone.
    pictures = {"image_file": folder / "images.npy", "features": []}
    grades = {"targets": ["grade"], "kind": "grade"}
    events = {"targets": ["status"], "kind": "event", "follow_up": "end"}
    onset = {"predict": "onset", "reaches": 0.5, "horizons": [8]}
    scans = {"scan": {"image_file": folder / "volumes.npy", "volumes": True}}
    convnet = {"name": "progressive", "channels": [8, 8], "flat": 16}
    densenet = {"name": "progressive", "encoder": "densenet", "depths": [1, 1], "growth_rate": 4}
    labelling: dict[str, list[Any]] = {
        "features": ["moon", "fedproto", "er-ace", "feddyn"],
        "exemplars": ["icarl"],
        "own heads": ["fedrep"],
        "own models": ["ditto"],
        "random features": [{"name": "ranpac", "units": 20}],
    }
    return {
        "basis": _study(visits, "basis", strategies=["curvature"]),
        "basis, solved": _study(visits, "basis", strategies=["default"]),
        "analytic, solved": _study(visits | pictures | grades, "analytic", strategies=["default"]),
        "basis, onsets solved": _study(visits, "basis", strategies=["default"], task=onset),
        "mlp, events": _study(visits | events, "mlp", strategies=["ewc"], task={"horizons": [8]}),
        "mlp, counts": _study(visits | {"targets": ["grade"], "kind": "count"}, "mlp"),
        "node, trajectories": _study(visits, "node", strategies=["default"], task={}),
        "linear": _study(visits | grades, "linear"),
        "mlp": _study(visits, "mlp", strategies=["dmopwc"]),
        **{f"mlp, {x}": _study(visits | grades, "mlp", strategies=labelling[x]) for x in labelling},
        "node": _study(visits, {"name": "node", "cell": "gru", "clock": True}),
        "node, byol": _study(visits, "node", pretraining={"method": "byol", "rounds": 1}),
        "node, simclr": _study(visits, "node", pretraining={"method": "simclr", "rounds": 1}),
        "node, dopri5": _study(visits, {"name": "node", "solver": "dopri5", "tolerance": 1e-5}),
        "node, images": _study(visits | pictures, {"name": "node", "cell": "rnn"}),
        "progressive": _study(visits, "progressive"),
        "progressive, convnet": _study(visits | pictures, convnet),
        "progressive, densenet": _study(visits | pictures, densenet),
        "progressive, volumes": _study(visits | {"features": []}, convnet, forms=scans),
        "siamese": _study(items, "siamese"),
        "siamese, images": _study(items | pictures, "siamese"),
    }


def _study(data: Keys, model: Keys | str, **more: Any) -> Keys:
    # Adam would turn the rounding of a gradient that is nearly zero into a whole step.
    training = {"optimizer": "sgd", "learning_rate": 0.02, "rounds": 2, "local_steps": 4}
    return {
        "data": data,
        # All of a forecast's spread is then learned, and so an error in learning shows in it.
        "task": {"from_last_value": False, "history": False},
        "model": {"name": model} if isinstance(model, str) else model,
        "stream": {"by": "batch", "stages": 2},
        "training": training | {"batch_size": 16},
        "strategies": [],
    } | more


def _visits(patients: int, random: np.random.Generator) -> pd.DataFrame:
    """Makes visits at two sites and uneven gaps, with a score whose drift the features show."""
    shape = patients, VISITS
    features, weeks = random.normal(size=(patients, 3)), random.integers(1, 7, shape).cumsum(1)
    scores = features[:, :1] + features[:, 1:2] * weeks / 12 + random.normal(0, 0.2, shape)
    patient = np.arange(patients).repeat(VISITS)
    splits = np.array(["train", "test", "train", "validation", "train", "train"])
    columns = {
        "item": np.arange(len(patient)),
        "id": patient,
        "site": np.array(["a", "b"])[patient % 2],
        "split": splits[patient // 2 % 6],
        "week": weeks.ravel(),
        "score": scores.ravel(),
        "status": np.digitize(features[patient, 2], [-0.5, 0.5]),
        "end": (weeks[:, -1] + 4 * np.exp(-features[:, 2]))[patient],
        "grade": np.digitize(scores.ravel(), [-0.5, 0.5]),
    }
    return pd.DataFrame(features[patient]).add_prefix("x").assign(**columns)


def _compared(table: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Compares each item with two others of its site and split, in a ring; the higher wins."""
    groups = (own["item"].to_numpy() for _, own in table.groupby(["site", "split"]))
    rings = [random.permutation(items) for items in groups]
    first, second = np.concatenate(rings), np.concatenate([np.roll(ring, 1) for ring in rings])
    scores = table["score"].to_numpy()
    winner = np.where(scores[first] > scores[second], first, second)
    return pd.DataFrame({"first": first, "second": second, "grader": "g", "winner": winner})
