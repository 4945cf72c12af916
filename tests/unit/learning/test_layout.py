"""Weights and stores keep their places when a model changes shape."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from wardround.learning.layout import Layout
from wardround.strategy import along


@given(st.lists(st.sets(st.integers(0, 9), min_size=1), min_size=4, max_size=4), st.randoms())
def test_a_weight_follows_its_two_units_through_any_change(groups, random):
    def layout(rows, columns):
        units = {"a": random.sample(sorted(rows), len(rows)), "b": [10 + x for x in columns]}
        own = Layout({"w": (len(rows), 2 * len(columns))}, {"w": [["a"], ["b"]]}, units)
        names = [(a, b, half) for a in units["a"] for b in units["b"] for half in (0, 1)]
        return own, names

    (old, before), (new, after) = layout(*groups[:2]), layout(*groups[2:])
    values = dict(zip(before, range(1, 1000), strict=False))
    store = {
        "flat": torch.tensor([*values.values()]),
        along("x", "w", 0): torch.tensor(old.units["a"]) + 1,
    }
    followed = new.follow(store | {along("x", "gone", 0): torch.ones(3)}, old)
    assert followed.keys() == store.keys()
    assert followed["flat"].tolist() == [values.get(name, 0) for name in after]
    assert followed[along("x", "w", 0)].tolist() == [
        (a + 1) * (a in groups[0]) for a in new.units["a"]
    ]
