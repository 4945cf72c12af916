"""Checkpoints and models, as safetensors files with one JSON note. Nothing is pickled."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from wardround.errors import InputError
from wardround.parcels import Parcel, SiteState, under
from wardround.results.folder import FORMAT, check_format, replacing
from wardround.server.state import State

CHECKPOINT, MODEL = "checkpoint.safetensors", "model.safetensors"
NOTE = "wardround"


def save(path: Path, parcel: Parcel) -> None:
    arrays = {name: np.asarray(x.detach().numpy(), order="C") for name, x in parcel.tensors.items()}
    note = json.dumps({"format": FORMAT} | parcel.facts)
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        safetensors.numpy.save_file(arrays, partial, {NOTE: note})
        partial.chmod(mode)  # It makes files private, whatever the umask says.


def load(path: Path) -> Parcel:
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()[NOTE])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged ({error}). Remove it, and resume will start from the beginning."
        ) from None
    check_format(facts.pop("format", None), path)
    return Parcel(facts, tensors)


def save_checkpoint(folder: Path, state: State, sites: Mapping[int, SiteState]) -> None:
    whole = Parcel({"sites": []}).including("server", state.parcel())
    for node, own in sites.items():
        for name, parcel in own.items():
            whole.facts["sites"].append((node, name, parcel.facts, list(parcel.tensors)))
            whole.tensors.update(under(f"sites/{node}/{name}", parcel.tensors))
    save(folder / CHECKPOINT, whole)


def load_checkpoint(folder: Path) -> tuple[State, dict[int, SiteState]]:
    parcel, sites = load(folder / CHECKPOINT), dict[int, SiteState]()
    for node, name, facts, keys in parcel.facts["sites"]:
        tensors = {key: parcel.tensors[f"sites/{node}/{name}/{key}"] for key in keys}
        sites.setdefault(node, {})[name] = Parcel(facts, tensors)
    return State.restore(parcel["server"]), sites
