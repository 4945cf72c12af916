"""Examples for a study with graders' labels: an item, in each stage in which it is labelled."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.examples.arrays import Comparisons, Examples, Floats, Integers
from wardround.scoring.rankings import bradley_terry
from wardround.study import Study
from wardround_scenarios.cohorts.cohort import Cohort
from wardround_scenarios.graders.label_choice import choose_labels
from wardround_scenarios.graders.label_files import (
    COMPARISONS,
    GRADES,
    GraderLabels,
    consensus,
    frame,
)


@dataclass(frozen=True)
class Labelled:
    """The examples that graders' labels give, in order of site, split and stage."""

    visits: Integers
    stages: Integers
    """From 0."""
    targets: Floats
    votes: Floats
    comparisons: list[Comparisons]
    """Per site."""
    given: GraderLabels
    """All labels, real or simulated."""
    notes: list[str]

    def put_on(self, examples: Examples) -> Examples:
        return replace(examples, targets=self.targets[:, None], votes=self.votes)


def label_examples(
    cohort: Cohort,
    study: Study,
    sites: list[str],
    where: tuple[Integers, ...],
    old: np.ndarray | None,
) -> Labelled:
    """Makes examples from graders' labels. `where` is each visit's site, split and stage from 0."""
    (site, split, stage), truth = where, cohort.targets.values[:, 0]
    given, count, last = _given(cohort, study), len(truth), (study.stream.stages or 1) - 1
    first, second = (given.comparisons[end].to_numpy() for end in ("first", "second"))
    torn, apart = split[first] != split[second], site[first] != site[second]
    inside = given.comparisons[~torn & ~apart]
    if old is not None:  # After a run, only labels that involve a new item train.
        fresh = ~old | (split > 0)
        inside = inside[fresh[inside["first"]] | fresh[inside["second"]]]
        given = GraderLabels(given.grades[fresh[given.grades["item"]]], inside)
    at = np.where(split, -1, site)
    used = choose_labels(GraderLabels(given.grades, inside), truth, study, at, sites)
    held = inside[split[inside["first"]] > 0]
    if not study.compares:
        used, held = GraderLabels(used.grades, inside[:0]), held[:0]

    def key(items: Integers, stages: Integers) -> Integers:
        return ((site[items] * 3 + split[items]) * (last + 1) + stages) * count + items

    def arrival(labels: pd.DataFrame, *ends: str) -> Integers:
        stages = [stage[labels[end]] for end in ends]
        return np.asarray(np.max([*stages, labels["stage"].to_numpy().clip(0, last + 1) - 1], 0))

    ranked = held if np.isnan(truth).all() and not study.data.outcome.labelled else held[:0]
    times, late = arrival(ranked, "first", "second"), given.grades[split[given.grades["item"]] > 0]
    truth, stage = _strengths(ranked, times, count) if len(ranked) else truth, stage.copy()
    # A held-out item waits for the last of the labels that make its truth.
    np.maximum.at(stage, late["item"].to_numpy(), arrival(late, "item"))
    np.maximum.at(stage, ranked[["first", "second"]].to_numpy(), times[:, None])
    _require_labels(used, truth[split == 1], study)

    pairs, due = pd.concat([used.comparisons, held]), arrival(used.comparisons, "first", "second")
    ends = pairs[["first", "second"]].to_numpy()
    paired = key(ends, np.vstack([np.column_stack([due, due]), stage[ends[len(due) :]]]))
    graded = key(used.grades["item"].to_numpy(), arrival(used.grades, "item"))
    scored = np.flatnonzero((split > 0) & ~np.isnan(truth))
    keys = np.unique(np.concatenate([paired.ravel(), graded, key(scored, stage[scored])]))
    visits, grades = keys % count, used.grades.assign(item=np.searchsorted(keys, graded))
    votes = np.zeros((len(keys), len(cohort.targets.labels) or 1))
    np.add.at(votes, (grades["item"], grades["value"].astype(int) * bool(cohort.targets.labels)), 1)
    targets = np.where(split[visits], truth[visits], consensus(grades, study, len(keys)))
    left_out = {"in two splits": torn.sum(), "at two simulated sites": (apart & ~torn).sum()}
    notes = [f"Comparisons left out, of items {why}: {n:,}." for why, n in left_out.items() if n]
    simulated = ", from simulated graders" * bool(study.graders)
    if ties := int((used.comparisons["win"] == 0.5).sum()):
        notes.append(f"Ties among the training comparisons: {ties:,}.")
    counts = f"{len(used.grades):,} classes, {len(due):,} comparisons"
    notes.append(f"Training labels{simulated}: {counts}.")
    places, held_out = np.searchsorted(keys, paired), split[ends[:, 0]] > 0
    compared = _by_site(places, pairs["win"], held_out, site[visits], len(sites))
    every = used if study.graders else cohort.given or given
    return Labelled(visits, keys // count % (last + 1), targets, votes, compared, every, notes)


def _strengths(pairs: pd.DataFrame, stages: Integers, items: int) -> Floats:
    """Each item's Bradley-Terry strength at its last comparison's stage, to stand in for labels."""
    strengths, ends = np.full(items, np.nan), pairs[["first", "second"]].to_numpy()
    for stage in np.unique(stages):
        known, new = pairs[stages <= stage], ends[stages == stage]
        first, second, win = (known[name].to_numpy() for name in ("first", "second", "win"))
        strengths[new] = bradley_terry(first, second, win, items)[new]
    return strengths


def _given(cohort: Cohort, study: Study) -> GraderLabels:
    """The graders' labels. Without class labels, the table's targets count as one grader's."""
    given = cohort.given or GraderLabels(frame(GRADES), frame(COMPARISONS))
    if study.data.grades is not None or study.data.graders:
        return given
    own = pd.DataFrame({"value": cohort.targets.values[:, 0], "grader": "the table", "stage": 0})
    return GraderLabels(frame(GRADES, [own.dropna().reset_index(names="item")]), given.comparisons)


def _require_labels(used: GraderLabels, validation: Floats, study: Study) -> None:
    if not len(used.grades) and not study.compares:
        raise InputError("No training item has a class label, and this method ignores comparisons.")
    if not len(used.grades) + len(used.comparisons):
        raise InputError(
            "No label is left to train on. Check data.split, [labels], and that pairs are within "
            "one split and one site."
        )
    if not len(used.grades) and np.isnan(validation).all():
        raise InputError(
            "A severity needs some labels to set its thresholds, and no validation item has a "
            f"value of '{study.data.targets[0]}'. Label some. Or, to learn a ranking "
            "alone, leave out data.targets and data.kind, and compare validation items too."
        )


def _by_site(
    rows: Integers, win: pd.Series, held: np.ndarray, site: Integers, sites: int
) -> list[Comparisons]:
    """Sums each pair's wins, by site. A held-out tie has no right order, and is dropped."""
    kept = ~(held & (win == 0.5).to_numpy())
    pairs, pair = np.unique(rows[kept] @ [len(site), 1], return_inverse=True)
    wins = np.column_stack([np.bincount(pair, x[kept], len(pairs)) for x in (win, 1 - win)])
    rows = np.column_stack(np.divmod(pairs, len(site)))
    cuts = np.searchsorted(site[rows[:, 0]], np.arange(1, sites))
    return [*map(Comparisons, np.split(rows, cuts), np.split(wins.astype(np.float64), cuts))]
