"""The sums over a stage's training examples from which the server fixes the encoding."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wardround.examples.arrays import Codebook, Columns, Examples, Floats, SiteData, looked_up


@dataclass(frozen=True)
class Survey:
    """One site's sums, or those of several added up."""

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

    @classmethod
    def at(cls, site: SiteData, stage: int, columns: Columns, codebook: Codebook) -> "Survey":
        """A stage's. Comparisons name no labels, so with them validation examples help to."""
        train = site.streams["train"][stage - 1]
        survey = cls.of(train, columns, codebook)
        if not columns.compared:
            return survey
        both = Examples.join([train, *site.streams["validation"][:stage]])
        labelled = cls.of(both, columns, codebook)
        return replace(survey, targets=labelled.targets, labels=labelled.labels)

    @classmethod
    def of(cls, examples: Examples, columns: Columns, codebook: Codebook) -> "Survey":
        values, labels = examples.targets, []
        if columns.kind != "score":
            labels = [_count(codes, codebook.labels) for codes in values.T]
        for code in np.flatnonzero(examples.votes.any(0)) if labels else ():
            labels[0].setdefault(codebook.labels[code], 0)  # Some grader gave it.
        if columns.kind == "grade":
            values = looked_up(map(float, codebook.labels), values)
        levels = map(_count, examples.categories.T, codebook.levels)
        return cls(
            len(examples),
            _sums(examples.numbers),
            _sums(values),
            list(levels),
            labels,
            float(examples.ahead.sum()),
            (examples.pictures >= 0).sum(0).tolist(),
        )

    def __add__(self, other: "Survey") -> "Survey":
        def add(ours: list[dict[str, int]], theirs: list[dict[str, int]]) -> list[dict[str, int]]:
            pairs = zip(ours, theirs, strict=True)
            return [{key: a.get(key, 0) + b.get(key, 0) for key in a | b} for a, b in pairs]

        return Survey(
            self.examples + other.examples,
            self.numbers + other.numbers,
            self.targets + other.targets,
            add(self.levels, other.levels),
            add(self.labels, other.labels),
            self.ahead + other.ahead,
            np.add(self.pictures, other.pictures).tolist(),
        )


def _count(codes: NDArray[Any], names: tuple[str, ...]) -> dict[str, int]:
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
