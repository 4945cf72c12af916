import itertools
import os

# Two test processes share two cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import pytest
from hypothesis import HealthCheck, settings

import wardround
import wardround.federation.records  # Switches Flower's telemetry off before it loads.
from helpers import COLUMNS

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture
def run(tmp_path):
    """Runs a short study on a table with the columns of `helpers.visits`, in a new folder."""
    numbers = itertools.count()

    def run(table, data=None, **sections):
        sections = {"training": {"rounds": 3}} | sections
        study = wardround.Study(data=COLUMNS | {"table": table} | (data or {}), **sections)
        return wardround.run(study, tmp_path / f"run-{next(numbers)}")

    return run
