"""The recipe that a study gets when it names no strategy."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wardround.strategy import Moment, Pull, Revision, Server, Shrink, Site, Store, Strategy
from wardround_strategies.curvature import Curvature
from wardround_strategies.evidence import Evidence

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Default(Strategy):
    """Keeps a posterior instead of old rows: `evidence` where the model allows, else `curvature`.

    The first stage decides, so that a model which grows keeps what it has learned.
    """

    def prepare(self, server: Server) -> None:
        _chosen(server).prepare(server)

    def regularise(self, moment: Moment) -> Iterable[Pull | Shrink]:
        return _chosen(moment).regularise(moment)

    def correct(self, site: Site, weights: "Tensor", gradient: "Tensor") -> None:
        if "stiffness" not in site.shared and site.shared:
            Curvature().correct(site, weights, gradient)

    def summarise(self, site: Site) -> Store:
        return _chosen(site).summarise(site)

    def consolidate(self, server: Server, summaries: Store) -> Revision | None:
        return _chosen(server).consolidate(server, summaries)


def _chosen(moment: Moment) -> Strategy:
    exact = "stiffness" in moment.shared if moment.shared else Evidence.suits(moment.network)
    return Evidence() if exact else Curvature()
