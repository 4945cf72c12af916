"""Comparisons, as a site trains on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardround.examples.arrays import Floats, Integers


@dataclass(frozen=True)
class Comparisons:
    """A site's pairs of examples, each pair once."""

    rows: Integers
    """`[pairs, 2]`: the examples' `rows`."""
    wins: Floats
    """How often each was found the more severe. A tie is half for each."""

    def among(self, rows: Integers) -> tuple[Integers, Floats]:
        """The pairs of these examples, by their places among them; and their wins."""
        order, own = np.argsort(rows), np.isin(self.rows[:, 0], rows)
        return order[np.searchsorted(rows, self.rows[own], sorter=order)], self.wins[own]

    @classmethod
    def join(cls, parts: Sequence["Comparisons"]) -> "Comparisons":
        return cls(np.concatenate([x.rows for x in parts]), np.concatenate([x.wins for x in parts]))
