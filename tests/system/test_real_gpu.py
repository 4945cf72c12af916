"""Studies on a real GPU, where there is one."""

import pytest
import torch

from helpers import (
    assert_agree,
    visits,
)
from wardround.cli import gpu


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("data", [{}, {"targets": ["grade"], "kind": "grade"}])
@pytest.mark.parametrize(
    "method", [{}, {"strategies": ["dmopwc"], "model": "mlp"}, {"model": "node", "pretraining": {}}]
)
def test_a_gpu_agrees_with_the_cpu(run, data, method):
    assert_agree(
        *(run(visits(), data, engine={"device": d}, **method) for d in ("cuda", "cpu")), 1e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_every_family_passes_on_a_real_gpu():
    assert gpu.check_gpu()
