"""The privacy rule: removes what is too rare from the examples, before any handler sees them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from wardround.examples.arrays import PAIRS, SCORED, Columns, Examples, SiteData

UNCUT = "every {}"
"""The name of a held-out stream with all its examples, whose forecasts stay at the site."""


def screened(site: SiteData, columns: Columns, fewest: int) -> SiteData:
    """Drops the stages, targets, measurements and levels that too few patients have."""
    streams = {
        name: [_blanked(x, columns, fewest, name not in SCORED) for x in stages]
        for name, stages in site.streams.items()
    }
    whole = {UNCUT.format(split): streams[split] for split in SCORED}
    for name, stages in streams.items():
        streams[name] = [x if patients(x.people) >= fewest else x[:0] for x in stages]
    if not columns.compared:  # Comparisons need no target.
        streams["train"] = [x[:0] if np.isnan(x.targets).all() else x for x in streams["train"]]
    return replace(site, streams=streams | whole)


def patients(people: NDArray[np.uint64]) -> int:
    return len(np.unique(people))


def screened_visits(site: SiteData, stage: int, columns: Columns, fewest: int) -> SiteData:
    """Blanks the rare values in the visits that a longitudinal model trains on in this stage."""
    if not (site.visits and fewest):
        return site
    every = site.visits.examples
    used = [site.streams[name][stage - 1] for name in ("train", PAIRS) if name in site.streams]
    people, last = np.unique(every.people), np.full(len(every), -1)
    for later, own in enumerate(used):  # A pair is read at its later visit too.
        np.maximum.at(last, np.searchsorted(people, own.people), own.origin + later)
    read = every.origin <= last[np.searchsorted(people, every.people)]
    blanked = _blanked(every[read], columns, fewest, True)
    parts = {name: getattr(every, name).copy() for name in ("numbers", "categories", "pictures")}
    for name, part in parts.items():
        part[read] = getattr(blanked, name)
    return replace(site, visits=replace(site.visits, examples=replace(every, **parts)))


def widest(inputs: Tensor, people: NDArray[np.uint64], fewest: int) -> int:
    """The side of the largest matrix of sums of products of a one and the inputs that may leave.

    If only a few patients' rows reach into some direction, the matrix times that direction is a
    sum of just their rows. Their leverages then add up to one, so none may reach `1 / fewest`.
    """
    side = inputs.shape[1] + 1
    if patients(people) <= side:
        return 0
    rows = np.column_stack([np.ones(len(people)), inputs.cpu().double().numpy()])
    basis, sizes, _ = np.linalg.svd(rows, full_matrices=False)
    leverage = (basis[:, sizes > 1e-6 * sizes[0]] ** 2).sum(1)
    of_patients = np.bincount(np.unique(people, return_inverse=True)[1], leverage)
    return side * bool(of_patients.max() < 1 / fewest)


@dataclass(frozen=True)
class Exposure:
    """A strategy's tensors, with the sizes by which they are judged."""

    tensors: Mapping[str, Tensor]
    examples: int
    weights: int
    widest: int

    def objection(self) -> str | None:
        """The reason why the tensors may not leave the site, or None if they may."""
        for name, tensor in self.tensors.items():
            if tensor.dim() > 1 and min(tensor.shape[-2:]) > max(self.widest, 1):
                return f"'{name}', a matrix that may give rows away"
            if self.examples in tensor.shape and self.examples not in (1, self.weights):
                return f"'{name}', which has an entry for each example"
        return None


def _blanked(examples: Examples, columns: Columns, fewest: int, trained: bool) -> Examples:
    def rare(present: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return _patients_with(present, examples.people) < fewest

    unlabelled = rare(~np.isnan(examples.targets))
    examples = replace(
        examples,
        targets=np.where(unlabelled, np.nan, examples.targets),
        votes=examples.votes * ~unlabelled[0],
    )
    if not trained:
        return examples
    categories = examples.categories.copy()
    for column, codes in enumerate(categories.T):
        if column != columns.heads:
            levels, level = np.unique(codes, return_inverse=True)
            codes[rare(codes[:, None] == levels)[level]] = -1
    return replace(
        examples,
        numbers=np.where(rare(~np.isnan(examples.numbers)), np.nan, examples.numbers),
        categories=categories,
        pictures=np.where(rare(examples.pictures >= 0), -1, examples.pictures),
    )


def _patients_with(marks: NDArray[np.bool_], people: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Per column of `[examples, columns]`, how many patients have a mark."""
    order = np.argsort(people, kind="stable")
    starts = np.unique(people[order], return_index=True)[1]
    return np.asarray(np.logical_or.reduceat(marks[order], starts).sum(0))
