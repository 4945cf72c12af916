"""DMoPWC's time-order term."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge

from wardround.strategy import Moment, Pull, Server, Store, Strategy

Horizon = Annotated[Annotated[int, Ge(1)] | None, "T in t / T. Default: `stream.stages`."]


@dataclass(frozen=True)
class TimeOrder(Strategy):
    """Holds all weights near the last stage's, more firmly as time goes on.

    Adds `strength * t / T * |weights - previous| ** 2` in stage t. A stream is open-ended, so T is
    a declared horizon, and t / T stays at 1 beyond it.
    """

    search: ClassVar = {"strength": (0.1, 0.01, 0.03, 0.3, 1.0)}

    strength: Annotated[float, Ge(0), "The penalty's weight."] = 0.1
    horizon: Horizon = None

    def regularise(self, moment: Moment) -> Iterator[Pull]:
        if self.strength and "previous" in moment.shared:
            order = min(moment.stage / (self.horizon or moment.stages), 1)
            existed = moment.shared["existed"]
            yield Pull(2 * self.strength * order * existed, moment.shared["previous"])

    def consolidate(self, server: Server, summaries: Store) -> None:
        server.shared["previous"] = server.weights
        # Weights that join later get False here, and so are not pulled towards zero.
        server.shared["existed"] = server.weights.isfinite()
