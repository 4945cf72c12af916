"""Payloads as Flower's records."""

import torch
from flwr.app import ArrayRecord, RecordDict

from wardround.federation import records
from wardround.payloads import Payload


def test_our_arrays_are_ordinary_flower_arrays():
    content = records.put(RecordDict(), "x", Payload({"a": 1}, {"w": torch.arange(6.0).view(2, 3)}))
    assert content["x.tensors"].to_torch_state_dict()["w"].tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (
        content["x.tensors"].object_id == ArrayRecord({"w": torch.arange(6.0).view(2, 3)}).object_id
    )
