"""The linear algebra of `curvature`: sums of matrices, and their pull in an eigenbasis."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from wardround.learning import gauss_newton
from wardround.learning.fisher import diagonal_fisher
from wardround.parcels import under, within
from wardround.strategy import Server, Site, Store


def curvature_sums(site: Site, widest: int) -> Store:
    """The whole curvature; or factors for the layers that allow it, and the rest's diagonal."""
    network, weights, data = site.network, site.weights, site.data
    if len(weights) <= widest:
        return {"whole": gauss_newton.full_curvature(network, weights, data)}
    sums = {"diagonal": diagonal_fisher(network, weights, data)}
    parts = site.layout.split(sums["diagonal"])
    for layer, (a, g) in gauss_newton.kronecker_factors(network, weights, data, widest).items():
        sums |= {f"inputs/{layer}": a, f"outputs/{layer}": g}
        for name in parts.keys() & {f"{layer}weight", f"{layer}bias"}:
            parts[name].zero_()
    return sums


def accumulate(server: Server, sums: Store) -> None:
    """Adds a stage's sums to the earlier ones, and shares their eigenvectors and eigenvalues."""
    private, shared = server.private, server.shared
    if "whole" in sums:
        whole = sums["whole"]
        if "whole" in private:  # Its columns have followed any growth; its rows have not.
            whole = whole.index_add(0, private["known"].nonzero()[:, 0], private["whole"])
        private.update(whole=whole, known=server.weights.isfinite())
        shared["values/whole"], shared["whole"] = _eigen(whole)
        shared["values/whole"] = shared["values/whole"][:, None]
        return
    shared["diagonal"] = sums["diagonal"] + shared.get("diagonal", 0)
    for layer in within("inputs", sums):
        spectra = []
        for name in f"outputs/{layer}", f"inputs/{layer}":
            private[name] = sums[name] + _padded(private.get(name, sums[name][:0, :0]), sums[name])
            values, shared[name] = _eigen(private[name])
            spectra.append(values)
        examples = private[f"inputs/{layer}"][0, 0]
        shared.update(under("values", {layer: torch.outer(*spectra) / examples.float()}))


def add_pull(site: Site, weights: Tensor, gradient: Tensor) -> None:
    """Adds H (w - mode) / examples, with each eigenvalue h softened to h / (1 + rate h).

    That is the step which the penalty alone would take implicitly, and so it cannot diverge.
    """
    shared, spectra = site.shared, within("values", site.shared)
    if not spectra:
        return
    offset = weights - shared["mode"]
    offsets, gradients = site.layout.split(offset), site.layout.split(gradient)
    for layer, values in spectra.items():
        values = values / (site.examples + site.rate * values)
        if layer == "whole":
            gradient.addmv_(shared["whole"].T, values.sum(1) * (shared["whole"] @ offset))
            continue
        left, right = shared[f"outputs/{layer}"], shared[f"inputs/{layer}"]
        rows, columns = len(left), len(right) - 1
        matrix = pad(offsets[f"{layer}weight"][:rows, :columns], (1, 0))
        if f"{layer}bias" in offsets:
            matrix[:, 0] = offsets[f"{layer}bias"][:rows]
        pull = left.T @ (values * (left @ matrix @ right.T)) @ right
        gradients[f"{layer}weight"][:rows, :columns] += pull[:, 1:]
        if f"{layer}bias" in offsets:
            gradients[f"{layer}bias"][:rows] += pull[:, 0]


def _eigen(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Eigenvalues, and eigenvectors as rows."""
    values, vectors = torch.linalg.eigh(matrix)
    return values.clamp(min=0).float(), vectors.T.float().contiguous()


def _padded(matrix: Tensor, like: Tensor) -> Tensor:
    return pad(matrix, (0, len(like) - len(matrix)) * 2)
