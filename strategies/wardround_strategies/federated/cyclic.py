"""Cyclic weight transfer (Chang et al., 2018)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from annotated_types import Ge, Le

from wardround.strategy import Server, Strategy


@dataclass(frozen=True)
class Cyclic(Strategy):
    """The model goes from site to site, a round at each. Give it at least as many rounds."""

    jobs: ClassVar = ("decide how the sites' weights merge",)

    strength: Annotated[float, Ge(0), Le(1), "The share of sites that sit out; one trains."] = 1.0

    def select(self, server: Server, sites: Sequence[str]) -> Sequence[str]:
        count = max(math.ceil((1 - self.strength) * len(sites)), 1)
        first = int(server.private.get("turns", 0))
        server.private["turns"] = server.weights[:0].long().new_tensor(first + count)
        return [sites[turn % len(sites)] for turn in range(first, first + count)]
