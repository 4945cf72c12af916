"""Checkpoints and models, as safetensors files with one JSON note. Nothing is pickled."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from wardround.disk import replacing
from wardround.errors import InputError
from wardround.federation.server.state import State
from wardround.payloads import Payload, SiteState, under
from wardround.runs.folder import FORMAT, File, RunFolder, check_format

NOTE = "wardround"
Checkpoint = tuple[State, dict[int, SiteState]]


class DamagedError(InputError):
    """A file is not as it was written."""


def save(path: Path, payload: Payload) -> None:
    arrays = {k: np.asarray(x.detach().numpy(), order="C") for k, x in payload.tensors.items()}
    note = json.dumps({"format": FORMAT, "crc32": _checksum(arrays)} | payload.facts)
    with replacing(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {NOTE: note}))


def load(path: Path, facts_only: bool = False) -> Payload:
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads(file.metadata()[NOTE])
            names = [] if facts_only else file.keys()
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise DamagedError(f"{path} is damaged ({error}). Restore it, or run anew.") from None
    check_format(facts.pop("format", None), path)
    found = _checksum({name: tensor.numpy() for name, tensor in tensors.items()})
    if facts.pop("crc32", found) != found and not facts_only:
        raise DamagedError(f"{path} is damaged (its checksum is wrong). Restore it, or run anew.")
    return Payload(facts, tensors)


def _checksum(arrays: Mapping[str, np.ndarray]) -> int:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].ravel().data, total)
    return total


def save_checkpoint(
    folder: RunFolder, state: State, sites: Mapping[int, SiteState], spare: bool = False
) -> None:
    """Saves a checkpoint. With `spare` the last one is kept, in case this one is found torn."""
    whole = Payload({"sites": []}).including("server", state.payload())
    for node, own in sites.items():
        for name, payload in sorted(own.items()):
            whole.facts["sites"].append((node, name, payload.facts, list(payload.tensors)))
            whole.tensors.update(under(f"sites/{node}/{name}", payload.tensors))
    if not spare:
        (folder / File.SPARE).unlink(missing_ok=True)
    elif (folder / File.CHECKPOINT).exists():
        (folder / File.CHECKPOINT).replace(folder / File.SPARE)
    save(folder / File.CHECKPOINT, whole)


def load_checkpoint(folder: RunFolder) -> Checkpoint:
    payload, sites = load(folder / File.CHECKPOINT), dict[int, SiteState]()
    for node, name, facts, keys in payload.facts["sites"]:
        tensors = {key: payload.tensors[f"sites/{node}/{name}/{key}"] for key in keys}
        sites.setdefault(node, {})[name] = Payload(facts, tensors)
    return State.restore(payload["server"]), sites


def recover_checkpoint(folder: RunFolder, notes: list[str]) -> Checkpoint | None:
    """Loads the last intact checkpoint; None if the run is to start from its beginning."""
    path, spare = folder / File.CHECKPOINT, folder / File.SPARE
    if spare.exists() and not path.exists():
        spare.replace(path)
    if not path.exists():
        return None
    try:
        return load_checkpoint(folder)
    except DamagedError:
        if "after" in folder.record() and not spare.exists():  # An update has no beginning.
            raise
        notes.append("A checkpoint was damaged, so the run went on from before it.")
        path.unlink()
        return recover_checkpoint(folder, notes)
