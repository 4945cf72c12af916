"""SCAFFOLD (Karimireddy et al., 2020)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge, Le

from wardround.strategy import Server, Site, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Scaffold(Strategy):
    """Adds c - c_i to each gradient, so that unlike sites do not drift apart.

    c_i is the mean gradient of the site's last round, which under plain SGD is the paper's
    option II, and c is their mean by examples. Both start afresh with each stage's data.
    """

    strength: Annotated[float, Ge(0), Le(1), "The share of the correction."] = 1.0

    def prepare(self, server: Server) -> None:
        server.shared.setdefault("all", 0 * server.weights)

    def start(self, site: Site) -> None:
        own = site.local.setdefault("own", 0 * site.weights)
        site.scratch.update(shift=site.shared["all"] - own, total=0 * own, steps=0)

    def correct(self, site: Site, weights: Tensor, gradient: Tensor) -> None:
        site.scratch["total"] += gradient
        site.scratch["steps"] += 1
        gradient.add_(site.scratch["shift"], alpha=self.strength)

    def report(self, site: Site, weights: Tensor) -> Store:
        before, site.local["own"] = site.local["own"], site.scratch["total"] / site.scratch["steps"]
        return {"change": site.share * (site.local["own"] - before)}

    def update(self, server: Server, merged: Tensor, reports: Store) -> Tensor:
        server.shared["all"] = server.shared["all"] + reports["change"]
        return merged

    def summarise(self, site: Site) -> Store:
        site.local.clear()
        return {}

    def consolidate(self, server: Server, summaries: Store) -> None:
        server.shared.clear()
