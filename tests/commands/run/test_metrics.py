"""A run's metrics, against scikit-learn on its predictions."""

import numpy as np
import pytest
from scipy.stats import pearsonr
from sklearn import metrics as sk

import wardround
from helpers import final, visits
from wardround.runs.folder import RunFolder
from wardround.runs.folder.storage import load_checkpoint
from wardround.runs.results.forecasts import Forecasts
from wardround.scoring.tallies import Groups


def with_stages(result, table):
    number = table.assign(stage=table.groupby("id").cumcount()).set_index(["id", "week"])["stage"]
    return result.predictions.join(number, on=["patient", "time"])


def cells(result, rows):
    """Each site and stage, and the pooled ones, with their predictions and final metrics."""
    ours = result.metrics.query("split == 'test' and stage == stage.max()")
    for (site, stage), own in ours.groupby(["site", "eval_stage"]):
        chosen = rows[(rows["site"] == site) | (site == "all")]
        chosen = chosen[(chosen["stage"].astype(str) == stage) | (stage == "all")]
        yield chosen, own.set_index("metric")["value"], own.set_index("metric")["n"]


def test_scores_match_scikit_learn_at_each_site_and_stage(run):
    table = visits(150)
    result = run(table)
    rows = with_stages(result, table)
    rows = rows.join(table.set_index(["id", "week"])["score"], on=["patient", "from_time"])
    for own, ours, n in cells(result, rows):
        observed = own["observed"]
        assert n["rmse"] == len(own)
        for prefix, predicted in ("", own["predicted"]), ("last_value_", own["score"]):
            assert ours[f"{prefix}rmse"] == pytest.approx(
                sk.root_mean_squared_error(observed, predicted)
            )
            assert ours[f"{prefix}mae"] == pytest.approx(
                sk.mean_absolute_error(observed, predicted)
            )
            if len(own) > 2:
                assert ours[f"{prefix}pcc"] == pytest.approx(pearsonr(observed, predicted)[0])
        assert ours["coverage"] == pytest.approx(
            observed.between(own["lower"], own["upper"]).mean()
        )
    each = [(pearsonr(g["observed"], g["predicted"])[0], len(g)) for _, g in rows.groupby("stage")]
    assert final(result, "wcc") == pytest.approx(sum(r * n for r, n in each) / len(rows))


@pytest.mark.parametrize(
    "target, kind", [("state", "class"), ("grade", "class"), ("grade", "grade")]
)
def test_labels_match_scikit_learn_at_each_site_and_stage(run, target, kind):
    table = visits(300)
    result = run(table, {"targets": [target], "kind": kind})
    labels = sorted(table[target].astype(str).unique())
    for own, ours, _ in cells(result, with_stages(result, table)):
        observed, p = own["observed"], own[[f"p_{label}" for label in labels]].to_numpy()
        assert ours["accuracy"] == pytest.approx(sk.accuracy_score(observed, own["predicted"]))
        assert ours["brier"] == pytest.approx(
            sk.brier_score_loss(observed, p, labels=labels, scale_by_half=True)
        )
        if observed.nunique() == len(labels):
            weights = "quadratic" if kind == "grade" else None
            assert ours["kappa"] == pytest.approx(
                sk.cohen_kappa_score(observed, own["predicted"], weights=weights)
            )
            if kind == "grade":
                auc = np.mean(
                    [sk.roc_auc_score(observed >= labels[k], p[:, k:].sum(1)) for k in (1, 2, 3)]
                )
            else:
                auc = sk.roc_auc_score(
                    observed, p[:, 1] if len(labels) == 2 else p, multi_class="ovr"
                )
            assert ours["auc"] == pytest.approx(auc)
    state, kept = load_checkpoint(RunFolder(result.folder))
    gathered = Forecasts.gather(wardround.check(result.study), state.encoding, kept)
    outcome, sites = gathered.outcome, len(gathered.scenario.sites)
    shape = sites, 2, gathered.scenario.stages
    groups = Groups(gathered.cells, shape, gathered.examples.people, fewest=0)
    tallies = outcome.tally(gathered.examples, gathered.values, groups)
    binned = outcome.measure(tallies, [outcome.labels] * sites)
    assert binned["auc"][-1, 1, -1, 0] == pytest.approx(final(result, "auc"), abs=1e-3)
