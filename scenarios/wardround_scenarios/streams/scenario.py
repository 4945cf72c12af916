"""The scenario of a long table with one row per visit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from wardround.data.ledger import EarlierRun
from wardround.data.scenario import Benchmark, Scenario
from wardround.errors import InputError, suggest
from wardround.examples.arrays import PAIRS, SPLITS, Columns, Examples, Integers
from wardround.study.schema import Study
from wardround.text import fold
from wardround_scenarios.cohorts.cohort import Cohort
from wardround_scenarios.cohorts.histories import (
    Pairs,
    consecutive_visits,
    make_examples,
    make_visits,
)
from wardround_scenarios.cohorts.labelled import label_examples
from wardround_scenarios.cohorts.leak_checks import inspect
from wardround_scenarios.streams import new_table
from wardround_scenarios.streams.arranging import Placing, arranged, arranged_after
from wardround_scenarios.streams.describing import (
    attrition_of,
    fingerprint_of,
    index_of,
    judgments_of,
    ledger_of,
    notes_of,
)


def build(
    study: Study, known: EarlierRun | None = None, only: pd.DataFrame | None = None
) -> Scenario:
    """Reads the study's table, and spreads its examples over splits, sites and stages."""
    parts = arranged_after(study, known, only) if known else arranged(study, only)
    return assemble(*parts, known)


def assemble(
    cohort: Cohort, study: Study, pairs: Pairs, placing: Placing, known: EarlierRun | None = None
) -> Scenario:
    site_keys, site, split = placing.sites, placing.site, placing.split
    staging, due = placing.staging, placing.due
    data, task, person = study.data, study.task, cohort.visits["person"].to_numpy()
    graded = cohort.given or study.graders or study.labels
    stage_of = staging.of_visit - 1
    where = site[person], split[person], stage_of
    old = np.isin(cohort.visits["key"], known.ledger["example"]) if known and graded else None
    labelled = (
        label_examples(cohort, study, list(site_keys.values()), where, old) if graded else None
    )
    pairs = Pairs(labelled.visits, labelled.visits) if labelled else pairs
    due = labelled.stages if labelled else due
    stages = int(due.max(initial=0)) + 1
    first, stages = placing.span or (
        due[where[1][pairs.outcome] == 0].min(initial=stages - 1),
        stages,
    )
    shape = len(site_keys), len(SPLITS), stages
    attrition = attrition_of(cohort, pairs, due, site, staging, (len(site_keys), stages))
    pairs, sizes = _sorted(pairs, where, due, shape)
    examples, columns, codebook = make_examples(cohort, pairs, study)
    examples = labelled.put_on(examples) if labelled else examples
    if known:
        new_table.require_same(columns, known, "The new table")
    streams = dict(zip(SPLITS, _cut(examples, sizes), strict=True))
    if study.pretraining and not study.arrangement().baseline:
        # Pairs from before the first labels wait for them, since the model is made only then.
        loose, ready = consecutive_visits(cohort), stage_of.clip(min=first)
        loose = loose[np.flatnonzero(ready[loose.outcome] < stages)]
        loose, counted = _sorted(loose, where, ready[loose.outcome], shape)
        streams[PAIRS] = _cut(make_examples(cohort, loose, study)[0], counted)[0]
    visits = {}
    if study.architecture().longitudinal and not study.arrangement().baseline:
        every, groups = make_visits(cohort, study), pd.Series(person).groupby(site[person]).indices
        visits = {
            name: every[np.asarray(groups.get(i, person[:0]))] for i, name in enumerate(site_keys)
        }
    by_site = {name: {k: x[i] for k, x in streams.items()} for i, name in enumerate(site_keys)}

    columns, pixels = (
        replace(columns, bounds=_bounds(study, columns)),
        tuple(x.pixels for x in cohort.images.values()),
    )

    def benchmark(site_name: str) -> Benchmark:
        from wardround_scenarios.streams.avalanche_streams import benchmark_of
        from wardround_scenarios.streams.plain_tensors import PlainTensors

        if site_name == "all":
            own = {
                split: [*map(Examples.join, zip(*x, strict=True))] for split, x in streams.items()
            }
        else:
            own = by_site[site_name]
        return benchmark_of(own, PlainTensors(streams["train"], columns, codebook, pixels))

    index = index_of(cohort, pairs, site, list(site_keys), bool(data.time))
    counts = pd.DataFrame(
        sizes.transpose(0, 2, 1).reshape(-1, len(SPLITS)),
        pd.MultiIndex.from_product(
            [list(site_keys), range(1, stages + 1)], names=["site", "stage"]
        ),
        list(SPLITS),
    ).assign(**attrition)
    comparisons = dict(zip(site_keys, labelled.comparisons, strict=True)) if labelled else {}
    notes = notes_of(cohort, pairs, sizes, len(task.horizons or ()), bool(labelled), bool(known))
    return Scenario(
        study,
        columns,
        site_keys,
        tuple(staging.names[:stages]),
        cohort.targets.spelling,
        (*cohort.notes, *(labelled.notes if labelled else ()), *notes),
        ledger_of(cohort, pairs, sizes, site_keys, known),
        codebook,
        benchmark,
        index,
        counts.reset_index(),
        inspect,
        fingerprint_of(examples, codebook, sizes, index, cohort, visits, comparisons),
        visits,
        pixels,
        comparisons,
        judgments_of(cohort, labelled.given, list(site_keys), where) if labelled else None,
        by_site,
        staging.batches,
    )


def _sorted(
    pairs: Pairs, where: tuple[Integers, ...], stages: Integers, shape: tuple[int, ...]
) -> tuple[Pairs, Integers]:
    """The pairs in order of site, split and stage, and how many each has."""
    cell = np.ravel_multi_index((where[0][pairs.outcome], where[1][pairs.outcome], stages), shape)
    sizes = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)
    return pairs[np.argsort(cell, kind="stable")], sizes


def _cut(examples: Examples, sizes: Integers) -> list[list[list[Examples]]]:
    """Views by split, site and stage."""
    ends = sizes.cumsum().reshape(sizes.shape).swapaxes(0, 1)
    bounds = np.stack([ends - sizes.swapaxes(0, 1), ends], -1).tolist()
    return [[[examples[a:b] for a, b in site] for site in split] for split in bounds]


def _bounds(study: Study, columns: Columns) -> dict[str, tuple[float, float]]:
    names = {fold(name): name for name in (*columns.numbers, *columns.targets)}
    for name in study.data.bounds:
        if fold(name) not in names:
            hint = suggest(name, names.values())
            raise InputError(f"data.bounds: '{name}' is not a numeric feature or a target. {hint}")
    return {names[fold(name)]: bounds for name, bounds in study.data.bounds.items()}
