"""The leading principal components of a wide table, as further columns with a prior of their own.

Inputs that move together, as genes or voxels do, often carry their signal in a few components.
One prior for all directions would be too narrow for those, and too wide for the rest.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from wardround.learning.model import Meaning

MOST, INPUTS_EACH, POWERS = 16, 32, 8


def loadings(gram: Tensor, meanings: Sequence[Meaning], roles: Sequence[str]) -> Tensor:
    """`[columns, factors]`, by subspace iteration on the features' covariance.

    Of a table too wide to keep, they are of the buckets: the kept inputs were chosen by the target.
    """
    chosen = [i for i, (family, _) in enumerate(meanings) if family == "bucket"]
    chosen = chosen or [
        i
        for i, (x, inputs) in enumerate(meanings)
        if x == "linear" and roles[inputs[0]] == "number"
    ]
    count, own = min(len(chosen) // INPUTS_EACH, MOST), torch.tensor(chosen, dtype=torch.long)
    found = gram.new_zeros(len(gram), count)
    if count:
        mean = gram[0, own] / gram[0, 0]
        covariance = gram[own[:, None], own] / gram[0, 0] - mean.outer(mean)
        basis = torch.randn(
            len(own), 2 * count, generator=torch.Generator().manual_seed(0)
        ).double()
        for _ in range(POWERS):
            basis = torch.linalg.qr(covariance @ basis).Q
        found[own] = basis @ torch.linalg.eigh(basis.T @ covariance @ basis).eigenvectors[:, count:]
    return found
