"""Payloads as Flower records. The rest of the platform imports Flower through this module."""

import json
import os
from typing import Any

# Flower reads these as it loads, and every module of ours reaches Flower through this one first.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Context, Error, Message, Metadata, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable, Mod
from flwr.common.constant import ErrorCode, SType
from flwr.common.logger import log
from flwr.serverapp import Grid, ServerApp
from flwr.supercore.run import Run
from torch import Tensor

from wardround.payloads import Payload

__all__ = ["Array", "ArrayRecord", "ClientApp", "ClientAppCallable", "ConfigRecord", "Context"]
__all__ += ["Error", "ErrorCode", "Grid", "Message", "Metadata", "Mod", "RecordDict", "Run"]
__all__ += ["ServerApp", "log"]

BODY = "body"
"""The payload in a message that holds the request or the reply."""
BRIEFING = "briefing"
"""The payload with the `Briefing`, in a message and in a site's `Context.state`."""
LOCAL = "local"
"""The payload in a site's state that holds its strategies' stores."""
EARLIER = "earlier"
"""And those stores as they were before a change that the server may roll back."""
FORECASTS = "forecasts"
"""The payload in a site's state that holds its own patients' latest forecasts. It is never sent."""


class _TensorArray(Array):
    """An ordinary Flower array that is turned into bytes only if something asks for them."""

    __qualname__ = "Array"  # Flower writes this name on the wire.

    def __init__(self, tensor: Tensor) -> None:
        dtype = str(tensor.dtype).removeprefix("torch.")
        vars(self).update(tensor=tensor, dtype=dtype, shape=tuple(tensor.shape), stype=SType.NUMPY)

    def __reduce__(self) -> tuple[Any, ...]:
        return Array, (self.dtype, self.shape, self.stype, self.data)

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        return vars(self).setdefault("data", Array(vars(self)["tensor"].numpy()).data)


def put(records: RecordDict, name: str, payload: Payload) -> RecordDict:
    """Adds the payload to the records, and returns them."""
    arrays = ArrayRecord()
    for key, tensor in payload.tensors.items():
        arrays[key] = _TensorArray(tensor.cpu())
    records[name] = ConfigRecord({"json": json.dumps(payload.facts)})
    records[f"{name}.tensors"] = arrays
    return records


def get(records: RecordDict, name: str) -> Payload:
    """The payload of this name; an empty one if there is none."""
    if name not in records:
        return Payload()
    text: Any = records[name]["json"]
    arrays: Any = records[f"{name}.tensors"]
    return Payload(json.loads(text), {key: _tensor(arrays[key]) for key in arrays}, text)


def answer(message: Message, body: Payload) -> Message:
    """The reply to a message, with this body."""
    return Message(put(RecordDict(), BODY, body), reply_to=message)


def absence(message: Message, reason: str = "did not answer") -> Message:
    """The error reply that a grid gives for an absent site, so that the server need not wait."""
    return Message(Error(ErrorCode.NODE_UNAVAILABLE, reason), reply_to=message)


def names(records: RecordDict) -> list[str]:
    """The names of the payloads that the records hold."""
    return [name for name in records if not name.endswith(".tensors")]


def _tensor(array: Array) -> Tensor:
    tensor: Tensor | None = vars(array).get("tensor")
    return torch.from_numpy(array.numpy()) if tensor is None else tensor
