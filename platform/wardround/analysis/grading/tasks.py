"""Chooses the items or pairs that a grader is shown, and their order."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from wardround import seeds
from wardround.data.scenario import Items
from wardround.errors import InputError, suggest
from wardround.examples.arrays import Integers

if TYPE_CHECKING:
    from wardround.forecasting.predictor import TrainedModel

CANDIDATES = 50_000


def choose_site(items: Items, site: str | None) -> pd.DataFrame:
    """Selects one site's items for a page, since images stay at their site."""
    index, names = items.index, [*map(str, items.index["site"].unique())]
    if site is None and items.study.data.site and names[1:]:
        raise InputError(
            f"A page holds one site's items. Name it with --site. {suggest('', names)}"
        )
    if site is not None and site not in names:
        raise InputError(f"--site: there is no '{site}'. {suggest(site, names)}")
    return index if site is None else index[index["site"] == site]


def random_pairs(items: Items, index: pd.DataFrame, count: int, seed: int) -> Integers:
    """Draws uncompared pairs within a site and a split. Each item has the same chance."""
    random, found = seeds.generator(seed, "pairs to grade"), [np.zeros((0, 2), np.int64)]
    known, places = items.compared @ [len(items.index), 1], [np.zeros(0)]
    for _, own in index.groupby(["site", "split"]):
        pairs = own.index.to_numpy()[seeds.some_pairs(len(own), count + len(known), random)]
        found.append(pairs[~np.isin(pairs @ [len(items.index), 1], known)])
        places.append((np.arange(len(found[-1])) + random.random()) / len(own))
    return np.concatenate(found)[np.concatenate(places).argsort()[:count]]


def informative_pairs(
    items: Items, index: pd.DataFrame, count: int, seed: int, model: TrainedModel
) -> Integers:
    """Chooses the pairs from which a finished run's model would learn most, the best first."""
    from wardround.analysis.grading.informative import main_directions, most_informative
    from wardround.forecasting.predictor import Predictor

    predictor = Predictor(items, model)
    index = index[index["split"] == "train"]
    rows = index.index.to_numpy()
    candidates = random_pairs(items, index, max(CANDIDATES, count), seed)
    if not len(candidates):
        return candidates
    batch = predictor.encoder.batch(items.examples[rows])
    features = main_directions(predictor.network.features(predictor.weights, batch).double())
    known = items.compared[np.isin(items.compared, rows).all(1)]
    places = np.searchsorted(rows, known), np.searchsorted(rows, candidates)
    return rows[most_informative(features, predictor.severities(batch), *places, count)]
