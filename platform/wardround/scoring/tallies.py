"""A site's side of scoring: forecasts become sums that can be added over sites and stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wardround.examples.arrays import (
    SCORED,
    Codebook,
    Columns,
    Examples,
    Floats,
    Integers,
    looked_up,
)
from wardround.examples.encoding import Encoding
from wardround.text import natural

BINS_PER_LOGIT = 64
"""The resolution of the histograms from which AUC is computed."""

Tally = dict[str, np.ndarray]
"""`sums` or `confusion` and `brier`, over `[split, stage, target, ...]`; with the latter, `ranks`:
rows of (split, stage, target, forecaster, label, bin, positives, negatives). Forecaster 0 is the
model and 1 the reference."""


def blank_like(tally: dict[str, Any]) -> dict[str, Any]:
    """That of a site without examples."""
    arrays = {name: np.zeros_like(x) for name, x in tally.items() if isinstance(x, np.ndarray)}
    return tally | arrays | ({"ranks": tally["ranks"][:0]} if "ranks" in tally else {})


@dataclass(frozen=True)
class Scorer:
    """Scores forecasts that were made under one encoding."""

    columns: Columns
    codebook: Codebook
    encoding: Encoding
    stages: int
    exact: bool = False
    """One bin per distinct forecast. Only for forecasts that a simulation has gathered."""
    fewest: int = 0
    """The fewest patients in a bin, since a bin of one would be that patient's forecast."""

    @property
    def labels(self) -> list[str]:
        """The axes of the confusion matrices: the model's labels and the sites' own."""
        return sorted(set(self.codebook.labels).union(*self.encoding.labels), key=natural)

    def reference(self, examples: Examples) -> Floats:
        """The last value where there is one; else the first stage's mean or commonest label."""
        if self.columns.kind == "score":
            return np.where(np.isnan(examples.last), self.encoding.target_centre, examples.last)
        commonest = [np.nan if c is None else self.labels.index(c) for c in self.encoding.commonest]
        return np.where(np.isnan(examples.last), commonest, self.places(examples.last))

    def places(self, codes: Floats) -> Floats:
        """Label codes as positions in `labels`."""
        places = [*map(self.labels.index, self.codebook.labels)]
        return looked_up(places, codes)

    def probabilities(self, forecasts: Floats) -> list[Floats]:
        """Each target's columns of the forecasts."""
        return np.split(forecasts, np.cumsum([*map(len, self.encoding.labels)])[:-1], axis=1)

    def tally(
        self, examples: Examples, forecasts: Floats, cells: Integers, sites: int
    ) -> list[Tally]:
        """Per site. `cells` gives each example's flat position in `[site, split, stage]`."""
        shape = sites, len(SCORED), self.stages
        if self.columns.kind == "score":
            sums = self._sums(examples, forecasts, cells, shape)
            return [{"sums": own} for own in sums]
        confusion, brier, ranks = self._counts(examples, forecasts, cells, shape)
        ranks = np.column_stack([*np.unravel_index(ranks[:, 0], shape), ranks[:, 1:]])
        ranks = ranks[np.argsort(ranks[:, 0], kind="stable")]
        by_site = np.split(ranks[:, 1:], np.searchsorted(ranks[:, 0], np.arange(1, sites)))
        return [
            {"confusion": confusion[site], "brier": brier[site], "ranks": by_site[site]}
            for site in range(sites)
        ]

    def _sums(
        self, examples: Examples, forecasts: Floats, cells: Integers, shape: Sequence[int]
    ) -> Floats:
        """The last axis: n, o, p, o^2, p^2, o p, |p - o|, (p - o)^2, covered."""
        size, centre = int(np.prod(shape)), self.encoding.target_centre
        sums = np.zeros((size, len(centre), 2, 9))
        means, widths = np.hsplit(forecasts, 2)
        for who, predicted in enumerate((means, self.reference(examples))):
            for t in np.flatnonzero(~np.isnan(centre)):
                kept = ~np.isnan(examples.targets[:, t])
                o, p = examples.targets[kept, t] - centre[t], predicted[kept, t] - centre[t]
                error = abs(p - o)
                width = np.nan if who else widths[kept, t]
                covered = np.heaviside(width - error, 1)
                terms = None, o, p, o * o, p * p, o * p, error, error * error, covered
                sums[:, t, who] = np.transpose([np.bincount(cells[kept], x, size) for x in terms])
        return sums.reshape(*shape, *sums.shape[1:])

    def _counts(
        self, examples: Examples, forecasts: Floats, cells: Integers, shape: Sequence[int]
    ) -> tuple[Integers, Floats, Integers]:
        size, labels, targets = int(np.prod(shape)), self.labels, len(self.columns.targets)
        confusion = np.zeros((size, targets, 2, len(labels), len(labels)), np.int64)
        brier, ranks = np.zeros((size, targets)), [np.zeros((0, 7), np.int64)]
        truths, references = self.places(examples.targets), self.reference(examples)
        for t, p in enumerate(self.probabilities(forecasts)):
            known = np.array([*map(labels.index, self.encoding.labels[t])])
            if not len(known):
                continue
            kept = ~np.isnan(truths[:, t])
            cell, p = cells[kept], p[kept]
            truth, reference = truths[kept, t].astype(int), references[kept, t].astype(int)
            for who, predicted in enumerate((known[p.argmax(1)], reference)):
                np.add.at(confusion[:, t, who], (cell, truth, predicted), 1)
            hit = truth[:, None] == known
            brier[:, t] = np.bincount(cell, ((p - hit) ** 2).sum(1) + ~hit.any(1), size) / 2
            for column, label in enumerate(known):
                if self.columns.kind == "grade":
                    chance, positive = p[:, column:].sum(1), truth >= label
                    naive = np.searchsorted(known, reference)
                else:
                    chance, positive, naive = p[:, column], truth == label, reference == label
                if column or (self.columns.kind == "class" and len(known) != 2):
                    if self.fewest > 1:
                        chance = _grouped(chance, cell, examples.people[kept], self.fewest)
                    for who, bins in enumerate((self._bins(chance), naive.astype(int))):
                        ranks.append(_histogram(cell, (t, who, label), bins, positive))
        return (
            confusion.reshape(*shape, *confusion.shape[1:]),
            brier.reshape(*shape, targets),
            np.concatenate(ranks),
        )

    def _bins(self, chance: Floats) -> Integers:
        if self.exact:
            return np.unique(chance, return_inverse=True)[1]
        chance = chance.clip(1e-12, 1 - 1e-12)
        return np.asarray(np.floor(BINS_PER_LOGIT * np.log(chance / (1 - chance))), np.int64)


def _grouped(chance: Floats, cells: Integers, people: np.ndarray, fewest: int) -> Floats:
    """Each as the mean of a run of neighbours in its cell, which has at least `fewest` patients."""
    order, group = np.lexsort([chance, cells]), np.zeros(len(chance), np.int64)
    for rows in np.split(order, np.flatnonzero(np.diff(cells[order])) + 1) if len(order) else ():
        starts, seen = [0], set()
        for place, patient in enumerate(people[rows].tolist(), 1):
            seen.add(patient)
            if len(seen) == fewest:
                starts.append(place)
                seen.clear()
        for run in np.split(rows, starts[1:-1]):  # The remainder joins the last run.
            group[run] = run[0]
    return np.asarray(np.bincount(group, chance)[group] / np.bincount(group)[group])


def _histogram(
    cells: Integers, curve: tuple[int, ...], bins: Integers, positive: np.ndarray
) -> Integers:
    low, span = bins.min(initial=0), bins.max(initial=0) - bins.min(initial=0) + 1
    keys, inverse, counts = np.unique(
        cells * span + bins - low, return_inverse=True, return_counts=True
    )
    positives = np.bincount(inverse[positive], minlength=len(keys))
    fixed = np.tile(curve, (len(keys), 1))
    return np.column_stack([keys // span, fixed, keys % span + low, positives, counts - positives])
