"""A table's rows as items to be graded, whether or not they have labels yet."""

from dataclasses import replace

import numpy as np
import pandas as pd

from wardround.data.ledger import EarlierRun
from wardround.data.scenario import Items
from wardround.errors import InputError
from wardround.examples.arrays import SPLITS
from wardround.study import Study
from wardround_scenarios.cohorts import partitions
from wardround_scenarios.cohorts.cohort import read_cohort
from wardround_scenarios.cohorts.histories import Pairs
from wardround_scenarios.streams.arranging import settle_split, settle_task
from wardround_scenarios.streams.new_table import cases_of
from wardround_scenarios.tables.records import read_table


def build(study: Study, past: EarlierRun | None) -> Items:
    if not study.data.item or study.task.forecasts:
        raise InputError(
            'Grading needs data.item, to name the rows, and task.predict = "same-visit".'
        )
    if study.data.comparisons is None and not study.graders:  # They are coming, and set the split.
        study = study.with_data(comparisons=pd.DataFrame(columns=["first", "second", "winner"]))
    study = settle_task(study.changed(task=study.task.changed(predict="same-visit")))
    table, study = read_table(study)
    cohort = read_cohort(table, study, ungraded=True, past=past)
    study, every = settle_split(cohort, study), np.arange(len(cohort.visits))
    person, split = cohort.person, partitions.draw_splits(cohort, study)
    cohort, site, sites = partitions.place(cohort, study, every[split[person] == 0])
    index = {"item": cohort.visits["item"], "site": np.array(list(sites), object)[site[person]]}
    index["split"] = np.array(SPLITS)[split[person]]
    cases, given = cases_of(cohort, study, Pairs.each(cohort), index), cohort.given
    assert given
    return Items(
        **vars(replace(cases, columns=past.columns) if past else cases),
        compared=np.unique(given.comparisons[["first", "second"]].to_numpy(), axis=0),
        graded=given.grades["item"].to_numpy(),
        originals=tuple(images.original for images in cohort.images.values()),
    )
