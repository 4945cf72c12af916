"""The sums over a stage's training examples from which the server fixes the encoding."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wardround.examples.arrays import Codebook, Examples, Floats
from wardround.payloads import Sums


@dataclass(frozen=True)
class Survey(Sums):
    """Sums over a stage's training examples, at one site or added over several."""

    examples: int
    numbers: Floats
    """`[3, columns]`: the count, sum and sum of squares of measured values."""
    targets: Floats
    """The same, for scores and grades."""
    levels: list[dict[str, int]]
    labels: list[dict[str, int]]
    ahead: float
    """The sum of the times ahead."""
    pictures: list[int]
    """Per form of images or volumes, the examples that have one."""

    pairs: int = 0
    """Pairs of consecutive visits, for pre-training."""
    count: int = 0
    """What the site weighs in a round: its examples or, with comparisons, its labels."""

    @classmethod
    def of(
        cls, examples: Examples, codebook: Codebook, values: Floats, labels: list[dict[str, int]]
    ) -> "Survey":
        """Sums the inputs, and what an outcome makes of the targets."""
        levels = [*map(count_codes, examples.categories.T, codebook.levels)]
        rest = float(examples.ahead.sum()), (examples.pictures >= 0).sum(0).tolist()
        return cls(len(examples), _sums(examples.numbers), _sums(values), levels, labels, *rest)


def count_codes(codes: NDArray[Any], names: tuple[str, ...]) -> dict[str, int]:
    counts = np.bincount(codes[codes >= 0].astype(int))
    return {names[code]: int(counts[code]) for code in np.flatnonzero(counts)}


def _sums(values: NDArray[np.floating]) -> Floats:
    sums = np.zeros((3, values.shape[1]))
    rows = max(2**20 // max(values.shape[1], 1), 1)
    for start in range(0, len(values), rows):
        part = values[start : start + rows].astype(np.float64)
        missing = np.isnan(part)
        part[missing] = 0
        sums += len(part) - missing.sum(0), part.sum(0), np.einsum("ij,ij->j", part, part)
    return sums
