"""Task-incremental fine-tuning on Split MNIST in plain torch, as a peer for split_mnist.py.

    python benchmarks/split_mnist_plain.py MNIST [--seeds N] [--zero-heads]

It follows Hsu et al.'s description, and shares no code with the platform but the reading of images.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import nn

from wardround_scenarios.sources.image_sets import torchvision_parts


def tasks(part):
    x = nn.functional.pad(torch.tensor(part.images) / 255, [2] * 4).flatten(1)
    x, y = (x - 0.1) / 0.2752, torch.tensor(part.labels)
    return [(x[y // 2 == task], y[y // 2 == task] % 2) for task in range(5)]


def accuracy(seed, zero_heads, train, test):
    torch.manual_seed(seed)
    body = nn.Sequential(nn.Linear(1024, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU())
    heads = nn.ModuleList(nn.Linear(400, 2) for _ in train)
    for weights in heads.parameters() if zero_heads else ():
        nn.init.zeros_(weights)
    optimiser = torch.optim.Adam([*body.parameters(), *heads.parameters()], 0.001, fused=True)
    for head, (x, y) in zip(heads, train, strict=True):
        for _ in range(4):
            for rows in torch.randperm(len(x)).split(128):
                optimiser.zero_grad(set_to_none=False)
                nn.functional.cross_entropy(head(body(x[rows])), y[rows]).backward()
                optimiser.step()
    pairs = zip(heads, test, strict=True)
    return 100 * np.mean([(head(body(x)).argmax(1) == y).float().mean() for head, (x, y) in pairs])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--zero-heads", action="store_true", help="Start them as ours start.")
    given = parser.parse_args()
    parts = torchvision_parts("MNIST", given.data, download=False)
    data, found = [tasks(parts[split]) for split in ("train", "test")], []
    for seed in range(given.seeds):
        found.append(accuracy(seed, given.zero_heads, *data))
        print(f"seed {seed}: {found[-1]:.1f}")
    print(f"{np.mean(found):.1f} ± {np.std(found, ddof=1):.1f}")
