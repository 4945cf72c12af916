"""Dataclasses as payloads, and replies that add up."""

import copy
import json
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from torch import Tensor

from wardround.examples.arrays import Floats
from wardround.payloads import Payload, Store, Sums, pack, unpack

WORDS = st.text("ab/é", min_size=1, max_size=3)
WHOLE = st.integers(-1000, 1000)
"""Floats that are whole add up exactly, in any order."""
ARRAYS = arrays(np.float64, (2, 3), elements=WHOLE)
TENSORS = ARRAYS.map(torch.tensor)
STORES = st.dictionaries(WORDS, TENSORS, max_size=3)


@dataclass(frozen=True)
class Inner:
    tensors: Store
    names: list[str]


@dataclass(frozen=True)
class Outer:
    count: int
    array: Floats
    tensor: Tensor
    store: Store
    inner: Inner
    optional: Tensor | None = None
    note: str | None = None


@dataclass(frozen=True)
class Part(Sums):
    count: int
    array: Floats
    tensor: Tensor
    store: Store
    levels: list[dict[str, int]]
    optional: Tensor | None


OUTERS = st.builds(
    Outer,
    WHOLE,
    ARRAYS,
    TENSORS,
    STORES,
    st.builds(Inner, STORES, st.lists(WORDS)),
    st.none() | TENSORS,
    st.none() | WORDS,
)
LEVELS = st.lists(st.dictionaries(WORDS, st.integers(1, 9)), min_size=2, max_size=2)
PARTS = st.builds(Part, WHOLE, ARRAYS, TENSORS, STORES, LEVELS, st.none() | TENSORS)


def plain(value):
    """Something that `==` compares in full, types included."""
    if isinstance(value, Tensor | np.ndarray):
        return type(value), value.dtype, value.tolist()
    if isinstance(value, dict):
        return {name: plain(x) for name, x in value.items()}
    return (type(value), plain(vars(value))) if hasattr(value, "__dict__") else value


@given(OUTERS)
def test_a_dataclass_survives_json_and_safetensors(value):
    payload = pack(value)
    facts, tensors = json.dumps(payload.facts), safetensors.torch.save(payload.tensors)
    arrived = Payload(json.loads(facts), safetensors.torch.load(tensors))
    assert plain(unpack(Outer, arrived)) == plain(value)


def test_fields_have_the_names_that_logs_and_stored_files_show():
    x = torch.zeros(2, dtype=torch.float32)
    payload = pack(Outer(7, np.zeros(3), x, {"a": x}, Inner({"b": x}, ["c"])))
    assert payload.facts == {"count": 7, "inner": {"names": ["c"]}}
    assert set(payload.tensors) == {"array", "tensor", "store/a", "inner/b"}
    assert payload.size() == len('{"count": 7, "inner": {"names": ["c"]}}') + 3 * 8 + 3 * 2 * 4


def test_a_payload_that_lacks_a_field_is_refused():
    with pytest.raises(TypeError, match="names"):
        unpack(Inner, Payload())


def summed(parts):
    def stacked(tensors):
        return torch.stack(tensors).sum(0) if tensors else None

    names = {name for part in parts for name in part.store}
    return Part(
        sum(part.count for part in parts),
        np.sum([part.array for part in parts], axis=0),
        stacked([part.tensor for part in parts]),
        {name: stacked([x.store[name] for x in parts if name in x.store]) for name in names},
        [dict(sum((Counter(part.levels[i]) for part in parts), Counter())) for i in range(2)],
        stacked([part.optional for part in parts if part.optional is not None]),
    )


@given(st.lists(PARTS, min_size=1, max_size=5), st.data())
def test_a_total_is_the_sum_in_any_order_and_leaves_the_parts_alone(parts, data):
    before, shuffled = copy.deepcopy(parts), data.draw(st.permutations(parts))
    expected = plain(summed(before))
    assert plain(Part.total(iter(shuffled))) == expected
    assert plain(sum(shuffled[1:], shuffled[0])) == expected
    assert [*map(plain, parts)] == [*map(plain, before)]


def test_nothing_has_no_total():
    assert Part.total([]) is None
