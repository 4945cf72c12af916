"""Growth, pruning and compaction on Ray."""

import pytest

import wardround
from helpers import final, visits
from helpers.growth import LOG


@pytest.fixture(autouse=True)
def _fresh_log():
    LOG.clear()


def test_growth_with_dmopwc_and_pruning_agrees_on_both_engines_on_a_real_table(tmp_path):
    keys = {"model.name": "progressive", "strategies": ["dmopwc", {"name": "prune", "budget": 700}]}
    keys |= {"engine.workers": 1}
    local, ray = (wardround.run("pbc", tmp_path / x, engine=x, set=keys) for x in ("local", "ray"))
    assert final(local, "rmse") < final(local, "last_value_rmse")
    assert final(ray, "rmse") == pytest.approx(final(local, "rmse"), rel=1e-3)
    assert local.cycles["size"].max() <= 700


def test_a_site_that_missed_growth_and_compaction_rejoins(run):
    strategies = ["helpers.growth:Absent", {"name": "prune", "budget": 150, "steps": 0}]
    run(visits(), model="progressive", strategies=strategies, engine={"name": "ray", "workers": 1})
    assert set(LOG) == {"back"}
