"""Each test example's first-order share in a metric's sampling error.

The shares sum to zero. Summed within patients, their squares estimate the metric's variance with
any number of visits a patient; those of two methods subtract for a paired difference. For AUC they
are DeLong's placement values, so this is DeLong's test, with Obuchowski's allowance for clusters.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from scipy.stats import rankdata

from wardround.examples.arrays import Floats

Estimate = tuple[float, Floats]
"""A metric's value, and each example's share in its error."""


def estimates(rows: pd.DataFrame, kind: str, grades: Sequence[str] = ()) -> dict[str, Estimate]:
    """For one target's rows of a predictions table. `grades` names its `p_` columns' thresholds."""
    with np.errstate(invalid="ignore", divide="ignore"):
        found = _of_scores(rows) if kind == "score" else _of_labels(rows, kind == "grade", grades)
    return {name: estimate for name, estimate in found.items() if np.isfinite(estimate[0])}


def curves(rows: pd.DataFrame, ordered: bool) -> dict[int, tuple[Floats, Floats]]:
    """(probability, outcome) for each grade threshold, or each class against the rest."""
    p, truth = _label_arrays(rows)
    known = np.flatnonzero(p.any(0))
    if ordered:
        pairs = {k: (p[:, k:].sum(1), truth >= k) for k in known[1:].tolist()}
    else:
        pairs = {k: (p[:, k], truth == k) for k in known[len(known) == 2 :].tolist()}
    return {
        k: (chance, hit * 1.0) for k, (chance, hit) in pairs.items() if 0 < hit.sum() < len(hit)
    }


def _mean(values: np.ndarray) -> Estimate:
    return float(values.mean()), (values - values.mean()) / len(values)


def _of_scores(rows: pd.DataFrame) -> dict[str, Estimate]:
    o, p = (rows[name].to_numpy(np.float64) for name in ("observed", "predicted"))
    square, shares = _mean((p - o) ** 2)
    x, y = p - p.mean(), o - o.mean()
    slope = x @ y / (x @ x) if np.ptp(p) else np.nan
    zx, zy = x / x.std(), y / y.std()
    r = (zx * zy).mean() if np.ptp(p) else np.nan
    found = {
        "rmse": (square**0.5, np.nan_to_num(shares / (2 * square**0.5))),
        "mae": _mean(abs(p - o)),
        "pcc": (r, (zx * zy - r / 2 * (zx**2 + zy**2)) / len(o)),
        "calibration_slope": (slope, x * (y - slope * x) / (x @ x)),
    }
    if rows["lower"].notna().all():
        found["coverage"] = _mean(((rows["lower"] <= o) & (o <= rows["upper"])).to_numpy(float))
    return found


def _label_arrays(rows: pd.DataFrame) -> tuple[Floats, np.ndarray]:
    columns = [name for name in rows if str(name).startswith("p_")]
    labels = pd.Index([str(name)[2:] for name in columns])
    return rows[columns].to_numpy(np.float64), labels.get_indexer(pd.Index(rows["observed"]))


def _of_labels(rows: pd.DataFrame, ordered: bool, grades: Sequence[str]) -> dict[str, Estimate]:
    p, truth = _label_arrays(rows)
    guess, hits = p.argmax(1), truth[:, None] == np.arange(p.shape[1])
    found = {
        "accuracy": _mean((guess == truth).astype(float)),
        "brier": _mean(((p - hits) ** 2).sum(1) / 2),
        "kappa": _kappa(truth, guess, p.any(0) | hits.any(0), ordered),
    }
    found_curves = curves(rows, ordered)
    found |= {
        f"auc_ge_{grades[k]}": _auc(*x) for k, x in found_curves.items() if ordered and grades
    }
    for name, measure in ("auc", _auc), ("calibration_slope", _logistic_slope):
        if each := [measure(*curve) for curve in found_curves.values()]:
            found[name] = (
                float(np.mean([e[0] for e in each])),
                np.mean([e[1] for e in each], axis=0),
            )
    return found


def _kappa(truth: np.ndarray, guess: np.ndarray, present: np.ndarray, ordered: bool) -> Estimate:
    distance = np.subtract.outer(present.cumsum(), present.cumsum())
    cost = (distance**2 if ordered else distance != 0).astype(float)
    seen, said = (np.bincount(x, minlength=len(present)) / len(x) for x in (truth, guess))
    wrong, shares = _mean(cost[truth, guess])
    chance = seen @ cost @ said
    chance_shares = _mean((cost @ said)[truth] + (seen @ cost)[guess])[1]
    return 1 - wrong / chance, (wrong / chance * chance_shares - shares) / chance


def _auc(chance: Floats, hit: Floats) -> Estimate:
    positive, beaten = hit > 0, rankdata(chance)
    for own in positive, ~positive:
        beaten[own] = (beaten[own] - rankdata(chance[own])) / (~own).sum()
    auc = beaten[positive].mean()
    shares = np.where(
        positive, (beaten - auc) / positive.sum(), (1 - beaten - auc) / (~positive).sum()
    )
    return float(auc), shares


def _logistic_slope(chance: Floats, hit: Floats) -> Estimate:
    """Of the outcome on the forecast's logit, by Newton's method; NaN where none exists."""
    x = np.column_stack([np.ones(len(hit)), logit(chance.clip(1e-6, 1 - 1e-6))])
    beta = np.zeros(2)
    for _ in range(25 if np.ptp(x[:, 1]) > 1e-9 else 0):
        fit = expit(x @ beta)
        shares = (x * (hit - fit)[:, None]) @ np.linalg.pinv((x.T * (fit * (1 - fit))) @ x)
        beta += shares.sum(0)
        if abs(shares.sum(0)).max() < 1e-8:
            return float(beta[1]), shares[:, 1]
    return np.nan, np.zeros(len(hit))
