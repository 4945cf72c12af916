"""FedBN (Li et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Le

from wardround.errors import InputError
from wardround.strategy import Moment, Server, Site, Store, Strategy, along

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class FedBN(Strategy):
    """Each site trains, and is scored, with BatchNorm layers of its own.

    The server still averages them, so that a site which has never trained has some to use.
    """

    strength: Annotated[float, Ge(0), Le(1), "The site's own share in them."] = 1.0

    def prepare(self, server: Server) -> None:
        waiting = server.network.shape.blueprint and server.network.shape.pictures
        if not _norms(server) and not waiting:
            raise InputError(
                "'fedbn' needs a model with BatchNorm, such as 'progressive' on images."
            )

    def own(self, site: Site, model: Store) -> None:
        for layer, key, name in _norms(site):
            if key in site.local and name not in site.network.frozen:
                known = site.local[along("known", layer, 0)]  # Growth gives new channels 0.
                model[name].lerp_(site.local[key], self.strength * known)

    def report(self, site: Site, weights: Tensor) -> Store:
        model = site.layout.split(weights) | site.network.buffers()
        for layer, key, name in _norms(site):
            site.local[key] = model[name].clone()
            site.local[along("known", layer, 0)] = weights.new_ones(len(model[name]))
        return {}


def _norms(moment: Moment) -> list[tuple[str, str, str]]:
    """Each tensor of each BatchNorm: its layer's weight, its key in a store, and its name."""
    return [
        (f"{layer}.weight", along(part, f"{layer}.weight", 0), f"{layer}.{part}")
        for name, _ in moment.network.module.named_buffers()
        if (layer := name.removesuffix(".running_var")) != name
        and f"{layer}.weight" in moment.layout.shapes
        for part in ("weight", "bias", "running_mean", "running_var")
    ]
