"""The interface through which the platform reads data. The scenarios package implements it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np
import pandas as pd

from wardround import plugins
from wardround.data.grouped import Grouped
from wardround.data.ledger import EarlierRun, Subject
from wardround.data.manifest import Manifest
from wardround.data.profile import Profile
from wardround.data.scenario import Cases, Items, Scenario
from wardround.data.unit_checks import against_training
from wardround.examples.arrays import SPLITS, Examples
from wardround.study import Study
from wardround.study.compare_keys import Compare
from wardround.study.idle_settings import idle_notes


class DataSource(Protocol):
    """The operations on tables, images and stores that the platform needs."""

    def scenario(
        self, study: Study, past: EarlierRun | None, only: pd.DataFrame | None
    ) -> Scenario:
        """Spreads the examples over splits, sites and stages; see `build_scenario`."""

    def checked(self, study: Study) -> Scenario:
        """Builds a study's scenario, and notes the sites and batches whose units seem to differ."""

    def external(self, study: Study, past: EarlierRun) -> Scenario:
        """Reads a table for a finished model to be scored on: test examples, in one stage."""

    def site_scenario(self, study: Study, manifest: Manifest, name: str) -> Scenario:
        """Reads one real site's table, in the stages and columns that all sites agreed on."""

    def cases(self, study: Study, past: EarlierRun, ahead: Sequence[float]) -> Cases:
        """Reads a table for a finished model to forecast from."""

    def items(self, study: Study, past: EarlierRun | None) -> Items:
        """Reads every row as an item to be graded."""

    def draft(self, path: Path, shown: str) -> str:
        """Drafts a study file for a table, which it calls `shown`."""

    def add_rows(self, study: Study, form: str, source: Path | pd.DataFrame) -> int:
        """Adds rows to a form in the study's store, and returns how many."""

    def remove_patient(
        self, study: Study, subject: Subject, files: Sequence[Path]
    ) -> tuple[int, bool]:
        """Takes a patient out of the store and these CSV files.

        Returns the number of rows, and whether leading zeros told them from another patient.
        """


def data_source() -> DataSource:
    """Loads the installed implementation of `DataSource`."""
    source: DataSource = plugins.find("data", "tables")
    return source


def build_scenario(
    study: Study, past: EarlierRun | None = None, only: pd.DataFrame | None = None
) -> Scenario:
    """Reads and checks the study's data; after a `past` run, as its next stage.

    To make a model anew, `only` is its ledger: the table may have grown since.
    """
    scenario = data_source().scenario(_alone(study), past, only)
    units = _unit_notes(scenario, past.profile) if past and past.profile else []
    idle = idle_notes(scenario.study, None if past else study.stream.stages)
    return replace(scenario, notes=(*scenario.notes, *units, *idle))


def checked_scenario(study: Study) -> Scenario:
    """The scenario that `build_scenario` gives, with the notes that only `check` takes time for."""
    scenario = data_source().checked(_alone(study))
    idle = idle_notes(scenario.study, study.stream.stages)
    return replace(scenario, notes=(*scenario.notes, *idle))


def _alone(study: Study) -> Study:
    training = study.training.filled(study.deep, study.architecture().blocks)
    return study.changed(training=training, arms={}, compare=Compare())


def _unit_notes(update: Scenario, profile: Profile) -> list[str]:
    """Compares an update's new examples with those that the model has trained on."""
    parts = [own[split][-1] for own in update.streams.values() for split in SPLITS]
    site = np.repeat(np.arange(len(parts)) // len(SPLITS), [*map(len, parts)])
    table = Grouped.of(Examples.join(parts), update.columns, site, list(update.streams))
    return against_training(table if update.study.data.site else table.pooled(), profile)
