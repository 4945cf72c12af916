"""Chooses the labels that each site trains on: all that it has, a subset, or simulated ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from wardround import seeds
from wardround.examples.arrays import Floats, Integers
from wardround.study import Study
from wardround.study.label_keys import Labels
from wardround_scenarios.graders.label_files import COMPARISONS, GRADES, GraderLabels, frame
from wardround_scenarios.graders.simulated import Panel


def choose_labels(
    given: GraderLabels, truth: Floats, study: Study, site_of: Integers, sites: Sequence[str]
) -> GraderLabels:
    """Chooses the training labels. `site_of` is each training item's site, and -1 for others."""
    options, simulated = study.labels or Labels(), study.graders
    grades, comparisons = list[pd.DataFrame](), list[pd.DataFrame]()
    known = np.unique(truth[(site_of >= 0) & ~np.isnan(truth)])
    ranks = np.where(np.isnan(truth), np.nan, np.searchsorted(known, truth))
    grades_at = dict[Any, Any](iter(given.grades.groupby(site_of[given.grades["item"]])))
    pairs_at = dict[Any, Any](iter(given.comparisons.groupby(site_of[given.comparisons["first"]])))
    for number, members in pd.Series(site_of).groupby(site_of).indices.items():
        if (site := int(str(number))) < 0:
            continue
        items, random = np.asarray(members), seeds.generator(study.seed, sites[site], "labels")
        own, pairs = grades_at.get(site, frame(GRADES)), pairs_at.get(site, frame(COMPARISONS))
        gives = simulated.gives[site % len(simulated.gives)] if simulated else "both"
        if simulated:
            panel = Panel(simulated, study.seed, sites[site], ranks, len(known) - 1)
            own = panel.classify(items := items[~np.isnan(truth[items])])
            own["value"] = known[own["value"].to_numpy(np.int64)]
        items = _subset(items, own, options, random)
        if simulated and gives != "classes":
            pairs = panel.compare(items[seeds.some_pairs(len(items), simulated.pairs, random)])
        own = own[own["item"].isin(items) & (gives != "comparisons" and options.alpha > 0)]
        pairs = pairs[pairs[["first", "second"]].isin(items).all(axis=1) & (options.alpha < 1)]
        grades.append(_at_most(own, ["item"], options.count, random))
        comparisons.append(_at_most(pairs, ["first", "second"], options.count, random))
    return GraderLabels(frame(GRADES, grades), frame(COMPARISONS, comparisons))


def _subset(
    items: Integers, grades: pd.DataFrame, options: Labels, random: np.random.Generator
) -> Integers:
    """Draws a subset of items as the paper does. A smaller lies in a larger, and is balanced."""
    items = random.permutation(items)[: max(round(options.share * len(items)), 1)]
    own = grades[grades["item"].isin(items)].drop_duplicates(["item", "grader"])
    if options.balanced and len(own):
        counts = pd.crosstab(own["grader"], own["value"])
        # The grader who uses most grades, and among those the one whose rarest is commonest.
        used = counts[counts > 0]
        merit = pd.DataFrame({"used": used.count(axis=1), "rarest": used.min(axis=1)})
        grader = merit.sort_values(["used", "rarest"], kind="stable").index[-1]
        value = own[own["grader"] == grader].set_index("item")["value"].reindex(items).dropna()
        turn = value.groupby(value).cumcount().sort_values(kind="stable")
        items = turn.index[turn < merit["rarest"][grader]].to_numpy()
    return np.sort(items[: options.items])


def _at_most(
    labels: pd.DataFrame, unit: list[str], count: int | None, random: np.random.Generator
) -> pd.DataFrame:
    """Draws whole items or pairs, each with all its graders' labels, up to `count` labels."""
    if count is None or len(labels) <= count:
        return labels
    numbers = labels.groupby(unit).ngroup().to_numpy()
    turn = random.permutation(numbers.max() + 1)[numbers]
    return labels.iloc[np.argsort(turn, kind="stable")[:count]]
