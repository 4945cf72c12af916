"""Table 1's ConvNet through `wardround.run`, beside an eager float32 loop.

    python benchmarks/convnet.py CIFAR10 [--precision float32] [--repeats 3]

CIFAR10 is as for `data.source.path`. Both train on the same 5,000 images with Adam, in batches of
64, without augmentation. Ours is timed from one round's end to the last's, so it includes the
messages and each round's validation on 100 images; the loop's images are scaled beforehand.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import dataclass

import torch
from torch import nn

import wardround
from wardround.learning.inputs.gallery import Gallery
from workload import convnet

EPOCHS, BATCH, RATE = 6, 64, 1e-3
TICKS = []


@dataclass(frozen=True)
class Clock(wardround.Strategy):
    def stop(self, server):
        TICKS.append(time.perf_counter())
        return False


def study(path, precision, seed):
    source = {"name": "cifar10", "path": path, "batches": 1, "validation": 100, "test": 4000}
    data = {"source": source, "item": "item", "images": "image", "split": "split"}
    training = {"rounds": EPOCHS, "local_epochs": 1, "batch_size": BATCH, "augment": []}
    training |= {"optimizer": "adam", "learning_rate": RATE, "schedule": "cosine"}
    return wardround.Study(
        seed=seed,
        data=data | {"targets": ["label"], "kind": "class"},
        sites={"count": 1},
        model={"name": "progressive", "output": "regenerated", "precision": precision},
        training=training | {"keep_optimizer": True},
        strategies=["__main__:Clock"],
    )


def ours(study):
    TICKS.clear()
    with tempfile.TemporaryDirectory() as out:
        summary = wardround.run(study, out, progress=False).summary.set_index("metric")
    return (TICKS[-1] - TICKS[0]) / (EPOCHS - 1), summary.loc["accuracy", "model"]


def eager(study):
    source = study.data.provider()
    table, pixels = source.table(), Gallery(source.images())
    images = pixels.load(torch.arange(len(table))).contiguous()
    labels = torch.tensor(table["label"].factorize()[0])
    train, test = (torch.tensor(table.index[table["split"] == x]) for x in ("train", "test"))
    torch.manual_seed(study.seed)
    model = convnet()
    optimiser, ticks = torch.optim.Adam(model.parameters(), RATE), []
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, EPOCHS)
    for _ in range(EPOCHS):
        for rows in train[torch.randperm(len(train))].split(BATCH):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimiser.step()
        schedule.step()
        ticks.append(time.perf_counter())
    with torch.no_grad():
        found = torch.cat([model.eval()(images[rows]) for rows in test.split(250)]).argmax(1)
    return (ticks[-1] - ticks[0]) / (EPOCHS - 1), float((found == labels[test]).float().mean())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("path")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    found = {ours: [], eager: []}
    for seed in range(options.repeats):
        for contender, own in found.items():
            own.append(contender(study(options.path, options.precision, seed)))
    seconds = {}
    for contender, own in found.items():
        seconds[contender] = statistics.median(x for x, _ in own)
        accuracies = ", ".join(f"{x:.3f}" for _, x in own)
        print(f"{contender.__name__:6}{5000 / seconds[contender]:6.0f} images/s; {accuracies}")
    print(f"ours is {seconds[eager] / seconds[ours]:.2f} times as fast")


if __name__ == "__main__":
    main()
