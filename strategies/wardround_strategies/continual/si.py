"""Synaptic intelligence (Zenke et al., 2017)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge, Gt

from wardround.strategy import Moment, Pull, Server, Site, Store, Strategy

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class SI(Strategy):
    """Holds each weight by how much it lowered the loss along its path, per distance squared.

    Adds `strength * sum(importance * (w - anchor) ** 2)`. Each site sums -gradient * step over
    its own steps, and the server takes their mean by examples. A negative sum counts as none.
    """

    search: ClassVar = {"strength": (0.3, 0.03, 0.1, 1.0, 3.0)}

    strength: Annotated[float, Ge(0), "The paper's c."] = 0.3
    damping: Annotated[float, Gt(0), "Added to the squared distance: the paper's xi."] = 0.1
    cap: Annotated[Annotated[float, Gt(0)] | None, "The largest importance. Default: none."] = None

    def prepare(self, server: Server) -> None:
        server.private.setdefault("first", server.weights)

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        if "importance" in moment.shared:
            yield Pull(2 * self.strength * moment.shared["importance"], moment.shared["anchor"])

    def correct(self, site: Site, weights: Tensor, gradient: Tensor) -> None:
        self.report(site, weights)
        site.scratch.update(weights=weights.clone(), gradient=gradient.clone())

    def report(self, site: Site, weights: Tensor) -> Store:
        if last := site.scratch:
            path = site.local.setdefault("path", weights.new_zeros(len(weights)))
            path.addcmul_(last["gradient"], last["weights"].sub_(weights))
        return {}

    def summarise(self, site: Site) -> Store:
        return {"path": site.share * site.local.pop("path", 0 * site.weights)}

    def consolidate(self, server: Server, summaries: Store) -> None:
        distance = server.weights - server.private.pop("first")
        gain = summaries["path"].clamp(min=0) / (distance.square() + self.damping)
        server.shared["importance"] = (gain + server.shared.get("importance", 0)).clamp(0, self.cap)
        server.shared["anchor"] = server.weights
