"""The combinations of the summed columns on which the prior is put. They span the same models.

A product loses the part of it that is linear in its own two inputs. Else its prior would depend on
where the first stage happened to centre them.

A wide table's leading principal components are added, with a prior of their own. Inputs that move
together, as genes or voxels do, often carry their signal in a few components. One prior for all
directions would be too narrow for those, and too wide for the rest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wardround.learning.model import Meaning

MOST, INPUTS_EACH, POWERS = 16, 32, 8
RIDGE = 0.02
"""Keeps a product's slopes finite where its inputs are one and the same."""


@dataclass(frozen=True)
class Combinations:
    """Each column less `slopes` times the `parents`, and then the factors."""

    parents: Tensor
    slopes: Tensor
    """`[parents, columns]`"""
    loadings: Tensor
    """`[columns, factors]`"""

    @classmethod
    def of(cls, gram: Tensor, meanings: Sequence[Meaning], roles: Sequence[str]) -> "Combinations":
        return cls(*_linear_parts(gram, meanings), _loadings(gram, meanings, roles))

    @property
    def factors(self) -> list[Meaning]:
        return [("factor", ())] * self.loadings.shape[1]

    def sums(self, sums: Tensor) -> Tensor:
        """From the columns' sums `[columns, any]` to the combinations'."""
        own = sums.addmm(self.slopes.T, sums[self.parents], alpha=-1) if len(self.parents) else sums
        return torch.cat([own, self.loadings.T @ sums]) if self.factors else own

    def gram(self, gram: Tensor) -> Tensor:
        return self.sums(self.sums(gram).T)

    def coefficients(self, fitted: Tensor) -> Tensor:
        """From the combinations' coefficients to the columns'."""
        own, factors = fitted.tensor_split([len(self.loadings)])
        return (own + self.loadings @ factors).index_add_(0, self.parents, -self.slopes @ own)


def _linear_parts(gram: Tensor, meanings: Sequence[Meaning]) -> tuple[Tensor, Tensor]:
    """The columns of the products' inputs, and each product's regression on its own two."""
    linear = {inputs[0]: i for i, (family, inputs) in enumerate(meanings) if family == "linear"}
    found = [
        (i, *map(linear.__getitem__, inputs))
        for i, (_, inputs) in enumerate(meanings)
        if len(inputs) == 2 and linear.keys() >= {*inputs}
    ]
    triples = torch.tensor(found, dtype=torch.long).view(-1, 3)
    mean = gram[0, triples] / gram[0, 0]
    covariance = gram[triples[:, 1:, None], triples[:, None]] / gram[0, 0]
    moment, inputs = (covariance - mean[:, 1:, None] * mean[:, None]).tensor_split([1], 2)
    ridge = RIDGE * inputs.diagonal(dim1=1, dim2=2).abs() + 1e-9
    own = torch.linalg.solve(inputs + ridge.diag_embed(), moment)[..., 0]
    parents, places = triples[:, 1:].unique(return_inverse=True)
    slopes = gram.new_zeros(len(parents), len(gram))
    return parents, slopes.index_put_((places, triples[:, :1]), own, accumulate=True)


def _loadings(gram: Tensor, meanings: Sequence[Meaning], roles: Sequence[str]) -> Tensor:
    """`[columns, factors]`, by subspace iteration on the features' covariance.

    Of a table too wide to keep, they are of the buckets: the kept inputs were chosen by the target.
    """
    chosen = [i for i, (family, _) in enumerate(meanings) if family == "bucket"]
    chosen = chosen or [
        i
        for i, (family, inputs) in enumerate(meanings)
        if family == "linear" and roles[inputs[0]] == "number"
    ]
    count, own = min(len(chosen) // INPUTS_EACH, MOST), torch.tensor(chosen, dtype=torch.long)
    found = gram.new_zeros(len(gram), count)
    if count:
        mean, random = gram[0, own] / gram[0, 0], torch.Generator().manual_seed(0)
        covariance = gram[own[:, None], own] / gram[0, 0] - mean.outer(mean)
        basis = torch.randn(len(own), 2 * count, generator=random).double()
        for _ in range(POWERS):
            basis = torch.linalg.qr(covariance @ basis).Q
        found[own] = basis @ torch.linalg.eigh(basis.T @ covariance @ basis).eigenvectors[:, count:]
    return found
