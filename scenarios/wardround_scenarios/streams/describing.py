"""What a scenario says about its examples: whose they are, how many, and their fingerprint."""

import hashlib

import numpy as np
import pandas as pd

from wardround.data.ledger import LEDGER, EarlierRun
from wardround.data.scenario import SUBGROUP, Judgments
from wardround.examples.arrays import SPLITS, Codebook, Comparisons, Examples, Integers, Visits
from wardround.scoring.intervals import ENOUGH
from wardround_scenarios.cohorts.cohort import Cohort
from wardround_scenarios.cohorts.histories import Pairs, shown_times
from wardround_scenarios.cohorts.recognition import example_keys
from wardround_scenarios.graders.label_files import Given
from wardround_scenarios.streams.stages import Staging


def ledger_of(
    cohort: Cohort, pairs: Pairs, sizes: Integers, sites: dict[str, str], known: EarlierRun | None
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


def judgments_of(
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


def index_of(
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


def attrition_of(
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


def notes_of(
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


def fingerprint_of(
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
