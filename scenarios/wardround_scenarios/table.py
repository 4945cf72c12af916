"""The scenario of a long table with one row per visit."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from wardround.errors import InputError, suggest
from wardround.scenario.comparisons import Comparisons
from wardround.scenario.contract import SUBGROUP, Benchmark, Judgments, Scenario
from wardround.scenario.examples import PAIRS, SPLITS, Codebook, Columns, Examples, Integers
from wardround.scenario.known import LEDGER, Known
from wardround.scenario.visits import Visits
from wardround.scoring.intervals import ENOUGH
from wardround.study.data_keys import Sites
from wardround.study.schema import Study
from wardround.text import fold, word_key
from wardround_scenarios import later, partitions
from wardround_scenarios.cohort import Cohort, read_cohort
from wardround_scenarios.histories import (
    Pairs,
    consecutive_visits,
    make_examples,
    make_visits,
    pair_visits,
    shown_times,
)
from wardround_scenarios.label_files import Given
from wardround_scenarios.labelled import label_examples
from wardround_scenarios.recognition import example_keys, in_ledger, read_as_it_was
from wardround_scenarios.records import read_table
from wardround_scenarios.streams import Staging, assign_stages


@dataclass(frozen=True)
class Placing:
    sites: dict[str, str]
    site: Integers
    """Per person, as is `split`."""
    split: Integers
    staging: Staging
    due: Integers
    """Per example, its stage from 0."""
    span: tuple[int, int] | None = None
    """At a real site: the first stage that any site trains in, from 0, and the number of stages."""


def settle_task(study: Study) -> Study:
    """With the task and the sites filled in. Real pairs are kept whole, at one simulated site."""
    data, window = study.data, study.task.window
    by_site = isinstance(data.table, Path) and not data.table.exists() and "*" in data.table.name
    if by_site and not (data.site or study.sites):
        study = study.with_data(site="file")
        data = study.data
    compared = data.comparisons is not None
    forecasts = (
        data.patient and data.time and not (data.has_labels or study.graders or study.labels)
    )
    predict = study.task.predict or ("next-visit" if forecasts else "same-visit")
    if study.task.horizons and window is None:
        window = study.task.horizons[0] / 4
    task = study.task.model_copy(update={"predict": predict, "window": window})
    sites = None if data.site else study.sites or (Sites(count=1) if compared else Sites())
    return study.model_copy(update={"task": task, "sites": sites})


def settle_split(cohort: Cohort, study: Study) -> Study:
    share = {"validation": partitions.validation_share(cohort, study)}
    return study.model_copy(update={"split": study.split.model_copy(update=share)})


def _arranged(
    study: Study, only: pd.DataFrame | None = None
) -> tuple[Cohort, Study, Pairs, Placing]:
    table, study = read_table(settle_task(study))
    cohort = read_cohort(table, study) if only is None else read_as_it_was(table, study, None, only)
    name = table.name
    del table
    if study.pretraining and cohort.dated and not study.pretraining.month:
        pretraining = study.pretraining.model_copy(update={"month": 30.44})
        study = study.model_copy(update={"pretraining": pretraining})
    study = _with_sizes(settle_split(cohort, study), cohort)
    person, split = cohort.visits["person"].to_numpy(), partitions.draw_splits(cohort, study)
    pairs = example_pairs(cohort, study)
    if only is not None:
        pairs, then = in_ledger(cohort, pairs, only)
        split[person[pairs.outcome]] = then["split"]

    def stage(split: Integers) -> tuple[Integers, Staging]:
        trained = pairs.outcome[split[person[pairs.outcome]] == 0]
        if not (cohort.given and len(trained)):
            _require_examples(cohort, pairs, trained, study, name)
        return trained, assign_stages(cohort, study, trained)

    trained, staging = stage(split)
    earliest = trained[staging.of_visit[trained] == staging.of_visit[trained].min()]
    cohort, site, site_keys = partitions.place(cohort, study, earliest)
    if study.split.hold_out is not None:
        split = np.where(site == _site_number(str(study.split.hold_out), site_keys), 2, split)
        trained, staging = stage(split)
    if only is not None and not cohort.given:
        staging.of_visit[pairs.outcome] = then["stage"]
    placing = Placing(site_keys, site, split, staging, staging.of_visit[pairs.outcome] - 1)
    return cohort, study.model_copy(update={"stream": staging.stream}), pairs, placing


def _arranged_after(
    study: Study, known: Known, only: pd.DataFrame | None = None
) -> tuple[Cohort, Study, Pairs, Placing]:
    """As one more stage of a finished run."""
    cohort, read, name = later.read_later(study, known, only=only)
    cohort, site, sites = partitions.place(cohort, study, np.arange(len(cohort.visits)))
    split, site, sites = later.as_before(
        cohort, known, partitions.draw_splits(cohort, read), site, sites
    )
    if study.split.hold_out is not None:
        split = np.where(site == _site_number(str(study.split.hold_out), sites), 2, split)
    pairs = example_pairs(cohort, study)
    pairs = pairs if only is None else in_ledger(cohort, pairs, only)[0]
    pairs, due, notes = later.new_and_held_out(cohort, pairs, split, known, name)
    count = len(known.stage_names) + 1
    stream = study.stream.model_copy(update={"stages": max(study.stream.stages or 1, count)})
    staging = Staging(stream, np.full(len(cohort.visits), count), [*known.stage_names, "update"])
    staging.of_visit[pairs.outcome] = due + 1
    if new := [site for site in sites if site not in known.sites]:
        notes.append(f"New sites: {', '.join(new[:20])}{', ...' * (len(new) > 20)}.")
    cohort = replace(cohort, notes=cohort.notes + notes)
    return (
        cohort,
        study.model_copy(update={"stream": stream}),
        pairs,
        Placing(sites, site, split, staging, due),
    )


def example_pairs(cohort: Cohort, study: Study) -> Pairs:
    rows = np.arange(len(cohort.visits))
    return (
        Pairs(rows, rows)
        if cohort.given or study.graders or study.labels
        else pair_visits(cohort, study.task)
    )


def _with_sizes(study: Study, cohort: Cohort) -> Study:
    """With the images' sizes filled in, so that a later table's get the same."""
    data, forms = study.data, dict(study.forms)
    for name, images in cohort.images.items():
        if name == "image":
            data = data.model_copy(update={"image_size": images.shape[1]})
        else:
            forms[name] = forms[name].model_copy(
                update={"image_size": images.shape[1], "field": images.field}
            )
    return study.model_copy(update={"data": data, "forms": forms})


def build(study: Study, known: Known | None = None, only: pd.DataFrame | None = None) -> Scenario:
    """Reads the study's table, and spreads its examples over splits, sites and stages.

    To make a model anew, `only` is its ledger: the table may have grown since.
    """
    return assemble(
        *(_arranged_after(study, known, only) if known else _arranged(study, only)), known
    )


def assemble(
    cohort: Cohort, study: Study, pairs: Pairs, placing: Placing, known: Known | None = None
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
    stages = int(due.max()) + 1
    first, stages = placing.span or (
        due[where[1][pairs.outcome] == 0].min(initial=stages - 1),
        stages,
    )
    shape = len(site_keys), len(SPLITS), stages
    attrition = _attrition(cohort, pairs, due, site, staging, (len(site_keys), stages))
    pairs, sizes = _sorted(pairs, where, due, shape)
    examples, columns, codebook = make_examples(cohort, pairs, study)
    examples = labelled.put_on(examples) if labelled else examples
    if known:
        later.require_same(columns, known, "The new table")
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
        from wardround_scenarios.avalanche_streams import benchmark_of
        from wardround_scenarios.plain_tensors import PlainTensors

        if site_name == "all":
            own = {
                split: [*map(Examples.join, zip(*x, strict=True))] for split, x in streams.items()
            }
        else:
            own = by_site[site_name]
        return benchmark_of(own, PlainTensors(streams["train"], columns, codebook, pixels))

    index = _index(cohort, pairs, site, list(site_keys), bool(data.time))
    counts = pd.DataFrame(
        sizes.transpose(0, 2, 1).reshape(-1, len(SPLITS)),
        pd.MultiIndex.from_product(
            [list(site_keys), range(1, stages + 1)], names=["site", "stage"]
        ),
        list(SPLITS),
    ).assign(**attrition)
    comparisons = dict(zip(site_keys, labelled.comparisons, strict=True)) if labelled else {}
    notes = _notes(cohort, pairs, sizes, len(task.horizons or ()), bool(labelled), bool(known))
    return Scenario(
        study,
        columns,
        codebook,
        site_keys,
        tuple(staging.names[:stages]),
        benchmark,
        index,
        cohort.targets.spelling,
        counts.reset_index(),
        (*cohort.notes, *(labelled.notes if labelled else ()), *notes),
        _fingerprint(examples, codebook, sizes, index, cohort, visits, comparisons),
        visits,
        pixels,
        comparisons,
        _judgments(cohort, labelled.given, list(site_keys), where) if labelled else None,
        _ledger(cohort, pairs, sizes, site_keys, known),
        by_site,
        staging.batches,
    )


def _ledger(
    cohort: Cohort, pairs: Pairs, sizes: Integers, sites: dict[str, str], known: Known | None
) -> pd.DataFrame:
    site, split, stage = (x.repeat(sizes.ravel()) for x in np.indices(sizes.shape).reshape(3, -1))
    person = cohort.visits["person"].to_numpy()[pairs.outcome]
    whose = (cohort.people[name].to_numpy()[person] for name in ("key", "zeros"))
    visit = cohort.visits["visit"].to_numpy()[pairs.outcome]
    parts = *whose, visit, example_keys(cohort, pairs), stage + 1, split, site
    ledger = pd.DataFrame(
        {name: x.astype(kind) for (name, kind), x in zip(LEDGER.items(), parts, strict=True)}
    )
    if not known:
        return ledger
    places = np.array([list(sites.values()).index(key) for key in known.sites.values()])
    earlier = known.ledger.assign(site=places[known.ledger["site"]])
    return pd.concat([earlier, ledger[ledger["stage"] > len(known.stage_names)]])


def _judgments(
    cohort: Cohort, given: Given, sites: list[str], where: tuple[Integers, ...]
) -> Judgments:
    patients = cohort.people["id"].to_numpy()[cohort.visits["person"]]
    items = {
        "item": cohort.visits.get("item", patients),
        "patient": patients,
        "site": np.array(sites, object)[where[0]],
        "split": np.array(SPLITS)[where[1]],
    }
    return Judgments(pd.DataFrame(items), given.grades, given.comparisons)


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


def _require_examples(
    cohort: Cohort, pairs: Pairs, trained: Integers, study: Study, name: str
) -> None:
    for t, target in enumerate(study.data.targets):
        measured = ~np.isnan(cohort.targets.values[:, t])
        if not measured.any():
            why = "the column is empty. Check data.targets and data.missing"
        elif study.task.horizons and not measured[pairs.outcome].any():
            why = (
                "no visit is near a horizon. Check the unit of task.horizons, or widen task.window"
            )
        elif not measured[pairs.outcome].any():
            why = (
                "no patient has it at a later visit than their first. Check data.patient and "
                'data.time, or set task.predict = "same-visit"'
            )
        elif not measured[trained].any():
            why = "all patients who have it are held out. Add patients, or change the split"
        else:
            continue
        raise InputError(f"{name} has no usable examples of '{target}': {why}.")


def _site_number(name: str, site_keys: dict[str, str]) -> int:
    keys = list(site_keys.values())
    if word_key(name) not in keys:
        raise InputError(f"split.hold_out: there is no site '{name}'. {suggest(name, site_keys)}")
    return keys.index(word_key(name))


def _bounds(study: Study, columns: Columns) -> dict[str, tuple[float, float]]:
    names = {fold(name): name for name in (*columns.numbers, *columns.targets)}
    for name in study.data.bounds:
        if fold(name) not in names:
            hint = suggest(name, names.values())
            raise InputError(f"data.bounds: '{name}' is not a numeric feature or a target. {hint}")
    return {names[fold(name)]: bounds for name, bounds in study.data.bounds.items()}


def _index(
    cohort: Cohort, pairs: Pairs, site: Integers, sites: list[str], timed: bool
) -> pd.DataFrame:
    visits = cohort.visits.iloc[pairs.outcome]
    person, time = visits["person"].to_numpy(), cohort.visits["time"].to_numpy()
    start, end = time[pairs.origin], time[pairs.outcome]
    index = {
        "site": pd.Categorical.from_codes(site[person], pd.Index(sites)),
        "patient": cohort.people["id"].array.take(person),
    }
    if cohort.series:
        index["series"] = np.array(cohort.series.spellings, object)[visits["series"]]
    groups = cohort.visits.filter(regex=f"^{SUBGROUP}").iloc[pairs.origin].reset_index(drop=True)
    shown = {
        "from_time": shown_times(start, cohort, timed),
        "time": shown_times(end, cohort, timed),
    }
    if pairs.horizon is not None:
        shown["horizon"] = pairs.horizon
    return pd.DataFrame(
        index
        | shown
        | {"person": cohort.people["key"].to_numpy()[person], "start": start, "end": end}
    ).join(groups)


def _attrition(
    cohort: Cohort,
    pairs: Pairs,
    due: Integers,
    site: Integers,
    staging: Staging,
    shape: tuple[int, int],
) -> dict[str, Integers]:
    """Per site and stage, the patients who could have had an example, and those who have."""
    person, stage = cohort.visits["person"].to_numpy(), staging.of_visit.clip(max=shape[1]) - 1

    def count(visits: Integers, due: Integers) -> Integers:
        people, stages = np.divmod(pd.unique(person[visits] * shape[1] + due), shape[1])
        return np.bincount(site[people] * shape[1] + stages, minlength=shape[0] * shape[1])

    if staging.stream.by == "batch":
        enrolled = count(np.arange(len(person)), stage)
    else:
        enrolled = count(cohort.firsts, stage[cohort.firsts]).reshape(shape).cumsum(1).ravel()
    return {"enrolled": enrolled, "returned": np.minimum(count(pairs.outcome, due), enrolled)}


def _notes(
    cohort: Cohort, pairs: Pairs, sizes: Integers, horizons: int, graded: bool, update: bool = False
) -> list[str]:
    unmeasured = np.isnan(cohort.targets.values).all(axis=1).sum()
    unused = len(cohort.people) - cohort.visits["person"].iloc[pairs.outcome].nunique()
    rough = "at least as wide as before" if update else "rough, and may be too narrow"
    now = " now" * update
    stale = ", so the latest metrics are an earlier model's" * update
    notes = {
        f"Visits without a measured target: {unmeasured:,}.": unmeasured and not graded,
        f"Patients who give no example{now}: {unused:,} of {len(cohort.people):,}.": unused,
        "No new example is of a training patient, so the weights are unchanged.": update
        and not sizes[:, 0].any(),
        f"There are few validation examples, so the intervals are {rough}.": (
            not cohort.targets.labels and sizes[:, 1].sum() < ENOUGH
        ),
        "Some horizons match no visit.": pairs.horizon is not None
        and len(set(pairs.horizon)) < horizons,
        f"There are no test examples{stale}.": not sizes[:, 2].any(),
    }
    return [note for note, applies in notes.items() if applies]


def _fingerprint(
    examples: Examples,
    codebook: Codebook,
    sizes: Integers,
    index: pd.DataFrame,
    cohort: Cohort,
    visits: dict[str, Visits],
    comparisons: dict[str, Comparisons],
) -> str:
    names = (
        codebook,
        list(index["site"].cat.categories),
        [images.fingerprint for images in cohort.images.values()] or None,
    )
    digest = hashlib.sha256(repr(names).encode())
    read = (x for v in visits.values() for x in (*vars(v.examples).values(), v.elapsed))
    compared = (x for own in comparisons.values() for x in vars(own).values())
    for array in (*vars(examples).values(), sizes, *read, *compared):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
