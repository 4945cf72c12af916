"""An epoch over all 4,950 pairs of 100 images, beside a plain Siamese loop.

    python benchmarks/siamese.py RETINAMNIST.npz

Both train the same small CNN at 64 pixels with Adam. The plain loop encodes both images of every
pair, in batches of 32 pairs and in batches with as many pairs as our steps of 32 images have.
 Ours is timed through
`wardround.run`, from one round's end to the last's.
"""

import sys
import tempfile
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import wardround
from wardround.learning.inputs.gallery import Gallery
from wardround.models import Siamese
from wardround.models.image_encoders import ImageEncoder

EPOCHS, SIZE, RATE = 4, 64, 1e-3
TICKS = []


@dataclass(frozen=True)
class Clock(wardround.Strategy):
    def update(self, server, merged, reports):
        TICKS.append(time.perf_counter())
        return merged


def plain(images, grades, pairs, wins, size):
    torch.manual_seed(0)
    vision = ImageEncoder(Siamese(), SIZE)
    model = nn.Sequential(vision.backbone, nn.Linear(vision.width, 1), nn.Flatten(0))
    optimiser, began = torch.optim.Adam(model.parameters(), RATE), time.perf_counter()
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(pairs)).split(size):
            difference = model(images[pairs[rows, 0]]) - model(images[pairs[rows, 1]])
            optimiser.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(difference, wins[rows]).backward()
            optimiser.step()
    seconds = (time.perf_counter() - began) / EPOCHS
    return seconds, roc_auc_score(grades[-400:] > 0, model(images[-400:]).detach())


def main():
    source = {"name": "medmnist", "path": sys.argv[1]}
    data = {"source": source, "item": "item", "images": "image", "image_size": SIZE}
    data |= {"targets": ["label"], "kind": "grade", "split": "split"}
    grades = wardround.Study(data=data).data.provider().table()["label"].to_numpy(int)
    pairs = np.column_stack(np.triu_indices(100, 1))
    wins = np.heaviside(grades[pairs[:, 0]] - grades[pairs[:, 1]], 0.5)
    winner = pd.Series(wins).map({1: "first", 0.5: "tie", 0: "second"})
    study = wardround.Study(
        data=data
        | {"comparisons": pd.DataFrame(pairs, columns=["first", "second"]).assign(winner=winner)},
        labels={"alpha": 0},
        training={"rounds": EPOCHS, "local_epochs": 1, "optimizer": "adam", "learning_rate": RATE},
        strategies=["__main__:Clock"],
    )
    ours = []
    for size in 32, 64:
        TICKS.clear()
        with tempfile.TemporaryDirectory() as out:
            metrics = wardround.run(study, out, set={"training.batch_size": size}).metrics
        ours.append((TICKS[-1] - TICKS[0]) / (EPOCHS - 1))
        auc = metrics.query("split == 'test' and metric == 'auc_ge_1'")["value"].iloc[-1]
        print(f"ours, {size} images a step: {ours[-1]:.3f} s an epoch, test AUC {auc:.3f}")
    images = Gallery(wardround.check(study).pixels[0]).load(torch.arange(len(grades)))
    for size in 32, 200:
        seconds, auc = plain(images, grades, torch.tensor(pairs), torch.tensor(wins).float(), size)
        ratios = " and ".join(f"{seconds / own:.1f} x" for own in ours)
        print(f"plain, {size} pairs a step: {seconds:.3f} s, AUC {auc:.3f}; {ratios}")


if __name__ == "__main__":
    main()
