"""How a site deals its rows into curricula, and how hard it finds them."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from wardround.federation.site.handlers.curricula import deal, difficulty
from wardround.learning.inputs.batch import Batch


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(3, 6))
def test_curricula_use_every_row_and_each_has_every_label(labels, number):
    labels = np.array(labels)
    hands = deal(labels, number, True, np.random.default_rng(0))
    assert all(set(labels[hand]) == set(labels) for hand in hands)
    uses = np.bincount(np.concatenate(hands), minlength=len(labels))
    assert uses.min() >= 1 and (uses[np.bincount(labels)[labels] >= number] == 1).all()


def test_difficulty_is_a_ridge_regressions_leave_one_out_error():
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import LeaveOneOut, cross_val_predict

    x, y = torch.randn(20, 4, generator=torch.manual_seed(0)), torch.randn(20, 1)
    design = np.column_stack([x / 2, np.ones(20)])
    left_out = cross_val_predict(Ridge(fit_intercept=False), design, y[:, 0], cv=LeaveOneOut())
    found = difficulty(Batch(x, y, torch.ones(20, 1), torch.zeros(20, 0)))
    assert found == pytest.approx(np.mean((left_out - y[:, 0].numpy()) ** 2), rel=1e-5)
