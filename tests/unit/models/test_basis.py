"""The basis model as a function."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from wardround.learning.inputs.batch import Batch
from wardround.learning.network import Network
from wardround.models import Basis, Shape
from wardround.outcomes.score import Squared

ROLES = ("ahead", "visits", "last", "summary", "number", "level", "absence", "last label")


@given(st.lists(st.sampled_from(ROLES[1:]), min_size=2, max_size=40), st.data())
def test_growth_leaves_the_basis_models_outputs_unchanged(roles, data):
    roles.insert(data.draw(st.integers(0, len(roles))), "ahead")
    old = data.draw(st.integers(1, len(roles) - 1))
    small, large = (
        Network(Basis(), Shape(tuple(roles[:n]), (0, 1, 0)[:k]), Squared(k), 0, torch.device("cpu"))
        for n, k in ((old, 2), (len(roles), 3))
    )
    torch.manual_seed(0)
    w, x = torch.randn(small.layout.size), torch.randn(5, len(roles))
    x[:, old:] = 0
    carried = large.layout.carry(w, small.layout)
    is_new = large.layout.carry(torch.ones_like(w), small.layout) == 0
    after = large.outputs(carried + is_new * torch.randn(len(carried)), Batch(x, x, x, x))[:, :2]
    torch.testing.assert_close(
        after, small.outputs(w, Batch(x[:, :old], x, x, x)), rtol=1e-4, atol=1e-4
    )
