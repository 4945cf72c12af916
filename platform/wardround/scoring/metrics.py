"""The server's side of scoring: the sites' tallies become metrics."""

from collections.abc import Sequence

import numpy as np

from wardround.examples.arrays import Columns, Floats, Integers
from wardround.examples.encoding import Encoding
from wardround.scoring.tallies import Tally
from wardround.text import natural

Scores = dict[str, Floats]
"""`n` and each metric over `[site, split, eval_stage, target]`. The last site and the last stage
are the pooled ones. NaN is undefined, such as the correlation of a single example."""

ERRORS = ("rmse", "mae", "brier")
"""The metrics for which lower is better."""
HEADLINE = {"score": "rmse", "grade": "kappa", "class": "accuracy"}


def measure(
    tallies: Sequence[Tally], labels: Sequence[Sequence[str]], columns: Columns, encoding: Encoding
) -> Scores:
    """All metrics of the model and of the reference, from each site's tally and label names."""
    with np.errstate(invalid="ignore", divide="ignore"):
        if columns.kind == "score":
            both, own = _of_scores(_pooled([tally["sums"] for tally in tallies]))
        else:
            both, own = _of_labels(tallies, labels, columns, encoding)
    model = {name: values[..., 0] for name, values in both.items()}
    reference = {f"{columns.reference}_{name}": values[..., 1] for name, values in both.items()}
    return model | own | reference


def _pooled(parts: Sequence[np.ndarray]) -> Floats:
    """The sites' `[split, stage, ...]` stacked, with sums over sites and over stages appended."""
    stacked = np.stack([*parts, sum(parts)]).astype(np.float64)
    return np.concatenate([stacked, stacked.sum(2, keepdims=True)], axis=2)


def _of_scores(sums: Floats) -> tuple[Scores, Scores]:
    n, o, p, oo, pp, op, absolute, squared, covered = np.moveaxis(sums, -1, 0)
    spread_o, spread_p = oo - o * o / n, pp - p * p / n
    varies = (spread_o > 1e-10 * oo) & (spread_p > 1e-10 * pp)
    pcc = np.where(varies, (op - o * p / n) / np.sqrt(spread_o * spread_p), np.nan).clip(-1, 1)
    wcc = np.full_like(pcc, np.nan)
    wcc[:, :, -1] = np.nansum((pcc * n)[:, :, :-1], 2) / (n * varies)[:, :, :-1].sum(2)
    both = {"rmse": np.sqrt(squared / n), "mae": absolute / n, "pcc": pcc, "wcc": wcc}
    return both, {"coverage": (covered / n)[..., 0], "n": n[..., 0]}


def _of_labels(
    tallies: Sequence[Tally], labels: Sequence[Sequence[str]], columns: Columns, encoding: Encoding
) -> tuple[Scores, Scores]:
    names = sorted(set().union(*labels), key=natural)
    matrices, ranks = [], []
    for site, (tally, own) in enumerate(zip(tallies, labels, strict=True)):
        places = np.array([names.index(label) for label in own])
        matrices.append(np.zeros((*tally["confusion"].shape[:-2], len(names), len(names))))
        matrices[-1][..., places[:, None], places] = tally["confusion"]
        ranks.append(np.insert(tally["ranks"], 0, site, axis=1))
        ranks[-1][:, 5] = places[ranks[-1][:, 5]]
    confusion = _pooled(matrices)
    n = confusion.sum((-2, -1))
    known = np.array([np.isin(names, seen) for seen in encoding.labels])[:, None]
    both = {
        "accuracy": np.trace(confusion, axis1=-2, axis2=-1) / n,
        "kappa": _kappa(confusion, known, quadratic=columns.kind == "grade"),
    }
    aucs = _aucs(np.concatenate(ranks), n.shape, len(names))
    both["auc"] = np.nansum(aucs, -1) / (~np.isnan(aucs)).sum(-1)
    if columns.kind == "grade":
        both |= {
            f"auc_ge_{name}": aucs[..., place]
            for place, name in enumerate(names)
            if known[..., place].any()
        }
    brier = _pooled([tally["brier"] for tally in tallies]) / n[..., 0]
    return both, {"brier": brier, "n": n[..., 0]}


def _kappa(confusion: Floats, known: np.ndarray, quadratic: bool) -> Floats:
    """Cohen's kappa. Grades are ranked among those that the model knows or the matrix holds."""
    observed, predicted = confusion.sum(-1), confusion.sum(-2)
    rank = np.cumsum(known | (observed + predicted > 0), axis=-1)
    distance = rank[..., :, None] - rank[..., None, :]
    cost = distance**2 if quadratic else distance != 0
    by_chance = np.einsum("...i,...ij,...j->...", observed, cost, predicted) / observed.sum(-1)
    return np.asarray(1 - (cost * confusion).sum((-2, -1)) / by_chance)


def _aucs(ranks: Integers, shape: tuple[int, ...], labels: int) -> Floats:
    """With a last axis of labels: each grade's threshold, or each class against the rest."""
    for axis in 0, 2:
        pooled = ranks.copy()
        pooled[:, axis] = shape[axis] - 1
        ranks = np.concatenate([ranks, pooled])
    curve = np.ravel_multi_index(tuple(ranks[:, :6].T), (*shape, labels))
    return _auc(curve, ranks[:, 6:], int(np.prod(shape)) * labels).reshape(*shape, labels)


def _auc(curve: Integers, histograms: Integers, size: int) -> Floats:
    """Per curve, the chance that a positive outranks a negative; a shared bin counts half."""
    bins, positives, negatives = histograms.T
    span = np.ptp(bins) + 1 if len(bins) else 1
    keys, inverse = np.unique(curve * span + bins - bins.min(initial=2**62), return_inverse=True)
    curves = keys // span
    above, below = (np.bincount(inverse, x, len(keys)) for x in (positives, negatives))
    total_above, total_below = (np.bincount(curves, x, size) for x in (above, below))
    beaten = np.cumsum(below) - below / 2 - (np.cumsum(total_below) - total_below)[curves]
    return np.bincount(curves, above * beaten, size) / (total_above * total_below)
