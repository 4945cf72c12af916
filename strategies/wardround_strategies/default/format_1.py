"""Takes over what `evidence` stored in format 1: its curvature H and H w - g, by weight.

Each target's weights were a block. The curvature was stored as `[rows, weights]`, where column j
has weight j's entries with the weights of its block, in their order.
"""

import torch
from torch import Tensor

from wardround.learning.network import Network
from wardround.strategy import Server, Store
from wardround_strategies.default import totals
from wardround_strategies.default.design import Design


def adopt_sums(server: Server) -> None:
    """For scores, H and H w - g are X'X and X'y themselves, so nothing is lost."""
    if "curvature" not in server.private:
        return
    old, design = dict(server.private), Design(server.network, None)
    size, count = len(design.keys), server.network.shape.outputs
    columns = torch.arange(1, size + 1)[:, None].expand(-1, count)
    column_of = design.weights(columns).long() - 1
    sums = {"moments": old["force"].new_zeros(count, size)}
    for target, own, curvature in _blocks(server.network, old):
        places, gram = column_of[own], curvature.new_zeros(size, size)
        gram[places[:, None], places] = curvature
        sums["moments"][target, places] = old["force"][own]
        sums[f"gram/{target}"] = totals.triangle(gram)
    rows, sums["squares"] = (
        torch.stack([old[f"{x} {t}"] for t in range(count)]) for x in ("count", "squares")
    )
    sums["repeats"] = torch.stack([rows, rows, 0 * rows, 0 * rows], 1)
    server.private.clear()
    server.shared.clear()
    totals.follow(server.private, design.keys, totals.response_keys(server.outcome))
    totals.add(server.private, sums)


def whole_curvature(server: Server) -> Tensor | None:
    """For labels it is a Laplace approximation, which only `curvature` can carry on."""
    if "curvature" not in server.private:
        return None
    whole = server.private["force"].new_zeros(len(server.weights), len(server.weights))
    for _, own, curvature in _blocks(server.network, server.private):
        whole[own[:, None], own] = curvature
    server.private.clear()
    server.shared.pop("stiffness", None)
    return whole


def _blocks(network: Network, old: Store) -> list[tuple[int, Tensor, Tensor]]:
    """Each target, the weights that it had, and their curvature."""
    targets = torch.tensor(network.shape.targets)
    target_of = torch.zeros(network.layout.size, dtype=torch.long)
    for part in network.layout.split(target_of).values():
        owners = targets if len(part) == len(targets) else targets.unique()
        part.copy_(owners.view(-1, *[1] * (part.dim() - 1)))
    owned = [
        ((target_of == t) & old["known"]).nonzero()[:, 0] for t in range(int(targets.max()) + 1)
    ]
    return [(t, own, old["curvature"][: len(own), own]) for t, own in enumerate(owned)]
