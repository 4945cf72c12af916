"""The recipe that a study gets when it names no strategy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from wardround.models import Model
from wardround.strategy import Moment, Pull, Revision, Server, Shrink, Site, Store, Strategy
from wardround_strategies.continual.prune import Prune
from wardround_strategies.default.curvature import Curvature
from wardround_strategies.default.evidence import Evidence

if TYPE_CHECKING:
    from torch import Tensor


ORDINARY_NOISE = 0.5
"""Of a scaled score's change, or of a label."""
PRUNING = Prune("units", "branch", share=0.2, tolerance=0.01, fewest=30)


@dataclass(frozen=True)
class Default(Strategy):
    """Keeps a posterior instead of old rows: `evidence` where the model allows, else `curvature`.

    A `basis` or `linear` model that is too large for `evidence` gets the lasso's universal
    threshold instead of a Gaussian prior, which would drown a few real inputs in the many.
    A `progressive` model is also pruned to twice its first size, and each branch to its need.
    """

    def parts(self, model: Model) -> list[Strategy]:
        pruning = replace(PRUNING, budget=None if model.freezes else "auto")
        return [self, pruning][: 1 + model.blocks]  # Frozen blocks would soon fill a budget.

    def prepare(self, server: Server) -> None:
        if "stiffness" in server.shared and not Evidence.suits(server.network):  # It has grown.
            server.shared["diagonal"] = server.shared.pop("stiffness")
            server.private.clear()
        _chosen(server).prepare(server)

    def regularise(self, moment: Moment) -> Iterator[Pull | Shrink]:
        yield from (chosen := _chosen(moment)).regularise(moment)
        if chosen == Curvature(prior=0):
            threshold = math.sqrt(2 * math.log(moment.layout.size) / moment.examples)
            yield Shrink(ORDINARY_NOISE * threshold)

    def correct(self, site: Site, weights: "Tensor", gradient: "Tensor") -> None:
        if site.shared and "stiffness" not in site.shared:
            Curvature().correct(site, weights, gradient)

    def summarise(self, site: Site) -> Store:
        return _chosen(site).summarise(site)

    def consolidate(self, server: Server, summaries: Store) -> Revision | None:
        return _chosen(server).consolidate(server, summaries)


def _chosen(moment: Moment) -> Strategy:
    model = moment.network.model
    if Evidence.suits(moment.network):  # Its matrices could seldom leave under the privacy rule.
        return Curvature() if moment.fewest else Evidence()
    if moment.network.shape.pictures and not model.longitudinal:
        return Strategy()
    return Curvature(prior=0) if model.fixed_features else Curvature()
