"""The default on generated tables of many sizes, beside pooled models from scikit-learn.

    python benchmarks/sweep.py [features] [classes] [targets] [rows]

Each table is at four sites, and arrives in five batches; classes arrive a fifth at a time.
A table of 100 rows is drawn ten times.
"""

import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LassoCV, LogisticRegression, RidgeCV

import wardround

TEST = 600


def scores(features=20, rows=800, targets=1, truth="sparse", seed=0):
    """Noise of 1, and ten real inputs, or all, or five factors behind both inputs and targets."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows + TEST, features), np.float32)
    causes, weights = x, random.normal(size=(features, targets)) * (3.6 / features) ** 0.5
    if truth == "sparse":
        real = random.random((features, targets)).argsort(0).argsort(0) < 10
        weights = 0.6 * np.sign(weights) * real
    if truth == "factors":
        causes, weights = random.normal(size=(len(x), 5)), random.normal(size=(5, targets))
        x += causes @ random.normal(0, 0.2, (5, features))
    return x, causes @ weights + random.normal(size=(len(x), targets))


def classes(features=20, rows=2000, count=5, truth="normal", seed=0):
    """Normal classes that differ in up to 20 inputs; or labels from a multinomial logit."""
    random, real = np.random.default_rng(seed), min(features, 20)
    x = random.standard_normal((rows + 4 * TEST, features), np.float32)
    centres = random.normal(size=(count, real)) * (0.4 + count**0.5 / 20)
    places = random.choice(features, real, replace=False)
    if truth == "logit":
        return x, (x[:, places] @ centres.T + random.gumbel(size=(len(x), count))).argmax(1)
    y = random.integers(count, size=len(x))
    x[:, places] += centres[y]
    return x, y


def run(x, y):
    """Returns ours, the two peers', and our seconds."""
    labelled, random = y.ndim == 1, np.random.default_rng(1)
    train = np.arange(len(x)) >= (4 * TEST if labelled else TEST)
    named = pd.DataFrame(y).add_prefix("y")
    batch = y * 5 // (y.max() + 1) if labelled else random.integers(5, size=len(x))
    rest = {"site": random.integers(4, size=len(x)), "batch": batch}
    rest["split"] = np.where(train, "train", "test")
    table = pd.concat([pd.DataFrame(x).add_prefix("x"), named, pd.DataFrame(rest)], axis=1)
    data = {"table": table, "site": "site", "split": "split", "features": ["x*"]}
    data |= {"targets": list(named), "kind": "class" if labelled else "score"}
    study, began = wardround.Study(data=data, stream={"by": "batch", "batch": "batch"}), time.time()
    with tempfile.TemporaryDirectory() as out:
        summary = (
            wardround.run(study, out, progress=False).summary.groupby("metric")["model"].mean()
        )
    seconds, x = time.time() - began, (x - x[train].mean(0)) / x[train].std(0)
    if labelled:
        peers = LinearDiscriminantAnalysis(), LogisticRegression()
        found = [peer.fit(x[train], y[train]).score(x[~train], y[~train]) for peer in peers]
        return summary["accuracy"], *found, seconds
    errors = [
        [np.std(peer.fit(x[train], own[train]).predict(x[~train]) - own[~train]) for own in y.T]
        for peer in (LassoCV(cv=3, alphas=20, eps=0.01), RidgeCV(np.logspace(-2, 6, 17)))
    ]
    return summary["rmse"], *np.mean(errors, 1), seconds


WIDTHS = (10, 100, 1000, 4000, 5000, 20_000, 100_000)
ROWS = (100, 1000, 10_000, 100_000, 1_000_000)
SWEEPS = {
    "features": [
        *(
            (scores, {"features": x, "truth": t})
            for t in ("sparse", "dense", "factors")
            for x in WIDTHS
        ),
        *((classes, {"features": x, "rows": 800}) for x in WIDTHS[:-1]),
    ],
    "classes": [
        (classes, {"count": x, "rows": max(50 * x, 1000), "truth": t})
        for t in ("normal", "logit")
        for x in (2, 5, 22, 60, 200)
    ],
    "targets": [(scores, {"targets": x}) for x in (1, 5, 20, 50)],
    "rows": [(make, {"rows": x}) for make in (scores, classes) for x in ROWS],
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| table | ours | lasso or LDA | ridge or logistic | gap to the better | seconds |")
    for make, options in (case for name in sys.argv[1:] or SWEEPS for case in SWEEPS[name]):
        draws = range(10 if options.get("rows") == 100 else 1)
        ours, *peers, seconds = np.mean([run(*make(**options, seed=x)) for x in draws], 0)
        peer = (max if make is classes else min)(peers)
        gap = f"{100 * (ours - peer):+.1f} points" if make is classes else f"{ours / peer - 1:+.1%}"
        cells = f"{make.__name__} {options}", *(f"{x:.3f}" for x in (ours, *peers)), gap
        print("|", " | ".join(cells), f"| {seconds:.1f} |", flush=True)
