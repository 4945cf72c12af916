"""Plays one round to a Flower strategy, as Flower's runtime would."""

import gc
import inspect
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from wardround import plugins
from wardround.errors import InputError, explained, suggest
from wardround.federation.records import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from wardround.strategy import Server, Store

# isort: split
from flwr import common
from flwr.app import MetricRecord
from flwr.serverapp import strategy as stock
from flwr.supercore.task_identity import TaskIdentity

Arrays = dict[str, np.ndarray]


def create(name: str, options: Mapping[str, Any], first: Sequence[np.ndarray]) -> Any:
    if ":" not in name and name not in stock.__all__:
        raise InputError(f"Flower has no strategy '{name}'. {suggest(name, stock.__all__)}")
    cls = plugins.find("strategies", name) if ":" in name else getattr(stock, name)
    if not (hasattr(cls, "aggregate_train") or hasattr(cls, "aggregate_fit")):
        raise InputError(f"'{name}' is not a Flower strategy.")
    if "initial_parameters" in inspect.signature(cls).parameters:
        options = {"initial_parameters": common.ndarrays_to_parameters(list(first)), **options}
    with explained(f"Flower's '{name}' refuses its options", "", TypeError, ValueError):
        return cls(**options)


def aggregate(
    name: str, options: Mapping[str, Any], server: Server, weights: Tensor, examples: list[int]
) -> Tensor:
    """Merges by a new instance of the Flower strategy, restored from the last round's state."""

    def named(flat: Tensor) -> Arrays:
        return {key: x.numpy().copy() for key, x in server.layout.split(flat).items()}

    shared, sites, kept = named(server.weights), [*map(named, weights)], server.private
    strategy = create(name, options, [*shared.values()])
    shapes: Any = json.dumps(server.layout.facts())
    state = _restored(json.loads(bytes(kept["_state"].numpy())), kept) if kept else {}
    state = state if state.get("shapes") == shapes else {"round": 0, "attributes": {}}
    vars(strategy).update(state["attributes"])
    round_ = state["round"] + 1
    play = _messages if hasattr(strategy, "aggregate_train") else _results
    with _as_in_a_run():
        merged = play(strategy, round_, shared, sites, examples)
    if merged is None:
        raise InputError(
            f"Flower's '{name}' gave no weights for the {len(sites)} sites that train in stage "
            f"{server.stage}. It may need more of them."
        )
    kept.clear()
    attributes = {key: value for key, value in vars(strategy).items() if _storable(value)}
    facts = _stored({"round": round_, "shapes": shapes, "attributes": attributes}, kept)
    kept["_state"] = torch.frombuffer(bytearray(json.dumps(facts).encode()), dtype=torch.uint8)
    return server.layout.join({key: torch.tensor(x).float() for key, x in merged.items()})


def _messages(
    strategy: Any, round_: int, shared: Arrays, sites: list[Arrays], examples: list[int]
) -> Arrays | None:
    for wish in vars(strategy).keys() & {"min_train_nodes", "min_available_nodes"}:
        setattr(strategy, wish, 1)  # Or it would wait for sites that never come.
    grid = SimpleNamespace(get_node_ids=lambda: range(1, len(sites) + 1))
    list(strategy.configure_train(round_, _record(shared), ConfigRecord(), grid))
    replies = []
    for node, (own, count) in enumerate(zip(sites, examples, strict=True), 1):
        metrics = MetricRecord({getattr(strategy, "weighted_by_key", "num-examples"): count})
        content = RecordDict({"arrays": _record(own), "metrics": metrics})
        replies.append(Message(content, reply_to=Message(RecordDict(), node, "train")))
    merged = strategy.aggregate_train(round_, replies)[0]
    return {key: array.numpy() for key, array in merged.items()} if merged else None


def _results(
    strategy: Any, round_: int, shared: Arrays, sites: list[Arrays], examples: list[int]
) -> Arrays | None:
    status, pack = common.Status(common.Code.OK, ""), common.ndarrays_to_parameters
    results = [
        (SimpleNamespace(cid=str(node)), common.FitRes(status, pack([*own.values()]), count, {}))
        for node, (own, count) in enumerate(zip(sites, examples, strict=True), 1)
    ]
    merged = strategy.aggregate_fit(round_, results, [])[0]
    return merged and dict(zip(shared, common.parameters_to_ndarrays(merged), strict=True))


@contextmanager
def _as_in_a_run() -> Iterator[None]:
    """Sets the identity that `Message(...)` needs outside Flower's runtime, and hushes its logs."""
    logger, names = logging.getLogger("flwr"), ("_task_id", "_run_id", "_node_id")
    level = logger.level
    identity: dict[str, Any] = {name: getattr(TaskIdentity, name) or 0 for name in names}
    try:
        gc.freeze()  # Flower collects garbage after each array, which would scan all of torch.
        logger.setLevel(logging.ERROR)
        with mock.patch.multiple(TaskIdentity, **identity):
            yield
    finally:
        gc.unfreeze()
        logger.setLevel(level)


def _record(arrays: Arrays) -> ArrayRecord:
    return ArrayRecord({key: Array(x) for key, x in arrays.items()})


def _storable(value: Any) -> bool:
    if isinstance(value, dict | list) and not isinstance(value, ArrayRecord):
        return all(map(_storable, [*value, *value.values()] if isinstance(value, dict) else value))
    kinds = int, float, str, np.ndarray, np.generic, ArrayRecord, common.Parameters
    return value is None or isinstance(value, kinds)


def _stored(value: Any, store: Store) -> Any:
    """Converts a value to JSON, in which containers name their kind and arrays their store key."""
    if isinstance(value, ArrayRecord):
        return ["record", _stored({key: x.numpy() for key, x in value.items()}, store)]
    if isinstance(value, common.Parameters):
        return ["parameters", _stored(common.parameters_to_ndarrays(value), store)]
    if isinstance(value, dict):
        return ["dict", [[key, _stored(x, store)] for key, x in value.items()]]
    if isinstance(value, list):
        return ["list", [_stored(x, store) for x in value]]
    if isinstance(value, np.ndarray | np.generic):
        store[key := f"_{len(store)}"] = torch.tensor(value)
        return ["array", key]
    return value


def _restored(facts: Any, store: Store) -> Any:
    if not isinstance(facts, list):
        return facts
    match facts:
        case "record", inner:
            return _record(_restored(inner, store))
        case "parameters", inner:
            return common.ndarrays_to_parameters(_restored(inner, store))
        case "dict", pairs:
            return {key: _restored(x, store) for key, x in pairs}
        case "list", items:
            return [_restored(x, store) for x in items]
    return store[facts[1]].numpy().copy()
