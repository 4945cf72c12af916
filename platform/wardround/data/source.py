"""The interface through which the platform reads data. The scenarios package implements it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import pandas as pd

from wardround import plugins
from wardround.data.ledger import EarlierRun, Subject
from wardround.data.manifest import Manifest
from wardround.data.scenario import Cases, Items, Scenario
from wardround.study import Study
from wardround.study.idle_settings import idle_notes
from wardround.study.run_keys import Compare


class DataSource(Protocol):
    """The operations on tables, images and stores that the platform needs."""

    def scenario(
        self, study: Study, past: EarlierRun | None, only: pd.DataFrame | None
    ) -> Scenario:
        """Spreads the examples over splits, sites and stages; see `build_scenario`."""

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
    training = study.training.filled(study.deep, study.architecture().blocks)
    study = study.changed(training=training, arms={}, compare=Compare())
    scenario = data_source().scenario(study, past, only)
    idle = idle_notes(scenario.study, None if past else study.stream.stages)
    return replace(scenario, notes=(*scenario.notes, *idle))
