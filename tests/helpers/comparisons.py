"""A short study to compare methods on."""

import pandas as pd
import psutil
import pytest

import wardround
from helpers import (
    COLUMNS,
    visits,
)

QUICK = {"training": {"rounds": 2}, "stream": {"stages": 2}}


def study(table=None, data=None, **sections):
    data = COLUMNS | {"table": visits() if table is None else table} | (data or {})
    return wardround.Study(data=data, **QUICK | sections)


def assert_runs_inside_equal_runs_alone(folder, engine):
    children = set(psutil.Process().children(recursive=True))
    found = wardround.compare(study(), "default,dmopwc", 2, folder / "all", seed=4, engine=engine)
    assert set(psutil.Process().children(recursive=True)) <= children
    for method in "default", "dmopwc":
        alone = wardround.run(study(strategies=[method]), folder / method, seed=5).predictions
        inside = pd.read_csv(found.folder / method / "seed-5/predictions.csv")
        assert inside["predicted"].to_numpy() == pytest.approx(alone["predicted"], rel=1e-6)
