"""Every visit of a site's patients, for models that read whole histories."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardround.examples.arrays import Examples, Floats, Integers


@dataclass(frozen=True)
class Visits:
    """In the order of the numbers that examples give as their `origin`."""

    examples: Examples
    """Each visit as the origin of a forecast over no time."""
    depth: Integers
    """How many earlier visits a model may read."""
    elapsed: Floats

    def __getitem__(self, which: Integers) -> "Visits":
        return Visits(self.examples[which], self.depth[which], self.elapsed[which])

    @classmethod
    def join(cls, parts: Sequence["Visits"]) -> "Visits":
        """In order, and each visit once."""
        arrays = ([getattr(p, name) for p in parts] for name in ("depth", "elapsed"))
        whole = cls(Examples.join([part.examples for part in parts]), *map(np.concatenate, arrays))
        return whole[np.unique(whole.examples.origin, return_index=True)[1]]
