"""The default when classes arrive two at a time, at label-skewed sites, with no example kept.

    python benchmarks/arriving_classes.py DATA [mnist] [mnist-columns] [cifar10] [resnet18]

DATA holds mnist/MNIST/raw and cifar10_jpeg/cifar10_jpeg.npz. `resnet18` downloads its weights.
"""

import gzip
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import wardround
from wardround_scenarios.sources.public_images import CIFAR10

LAYOUTS = ((10, range(10)), (10, (7, 2, 9, 0, 4, 5, 1, 8, 6, 3)), (3, range(9, -1, -1)))
"""The number of sites, and the order of the classes."""
ENCODER = {"encoder": "resnet18.a1_in1k", "pretrained": True, "size": 96}


def mnist(folder):
    def read(kind, header):
        files = (folder / f"mnist/MNIST/raw/{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        return np.concatenate(
            [np.frombuffer(gzip.decompress(x.read_bytes())[header:], "u1") for x in files]
        )

    split = np.repeat(["train", "test"], [60_000, 10_000])
    return read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8), split


def cifar10(folder, train=50_000, test=10_000):
    source = CIFAR10(str(folder / "cifar10_jpeg/cifar10_jpeg.npz"), False, 1, train, 0, test)
    table = source.table()
    return source.images(), pd.factorize(table["label"], sort=True)[0], table["split"].to_numpy()


def run(images, labels, split, sites, order, columns=False, **sections):
    """Returns the accuracy, the expected calibration error and the seconds, from files."""
    table = pd.DataFrame({"label": labels, "split": split, "batch": np.argsort(order)[labels] // 2})
    with tempfile.TemporaryDirectory() as home:
        data = {"table": f"{home}/table.csv", "targets": "label", "kind": "class", "split": "split"}
        if columns:
            table = table.join(pd.DataFrame(images.reshape(len(images), -1)).add_prefix("pixel"))
            data["features"] = ["pixel*"]
        else:
            data["image_file"] = f"{home}/images.npy"
            np.save(data["image_file"], images)
        table.to_csv(data["table"], index=False)
        sections |= {"sites": {"count": sites, "partition": "label-skewed"}}
        study = wardround.Study(data=data, stream={"by": "batch", "batch": "batch"}, **sections)
        began = time.time()
        rows = wardround.run(study, f"{home}/run", progress=False).predictions
    seconds, right = time.time() - began, rows["predicted"] == rows["observed"]
    sure = rows.filter(regex="^p_").max(axis=1)
    return right.mean(), (right - sure).groupby(sure // 0.1).sum().abs().sum() / len(rows), seconds


def probe(images, labels, split):
    """The accuracy of pooled logistic regression on the encoder's features, cross-validated."""
    import timm
    import torch
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.preprocessing import scale

    encoder = timm.create_model(ENCODER["encoder"], pretrained=True, num_classes=0).eval()
    mean, spread = (torch.tensor(encoder.pretrained_cfg[x]) for x in ("mean", "std"))
    scaled = ((torch.tensor(images) / 255 - mean) / spread).movedim(-1, 1).split(100)
    with torch.no_grad():
        sized = (
            torch.nn.functional.interpolate(x, ENCODER["size"], mode="bicubic") for x in scaled
        )
        x, train = scale(torch.cat([*map(encoder, sized)]).double()), split == "train"
    peer = LogisticRegressionCV(Cs=np.logspace(-3, 0, 7), cv=3, max_iter=300)
    return peer.fit(x[train], labels[train]).score(x[~train], labels[~train])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    print("| study | sites | order | accuracy | calibration error | seconds |")
    for name in sys.argv[2:] or ("mnist", "mnist-columns", "cifar10", "resnet18"):
        found = (
            mnist(folder)
            if "mnist" in name
            else cifar10(folder, *[2000] * 2 * (name == "resnet18"))
        )
        options = {"model": ENCODER} if name == "resnet18" else {"columns": "columns" in name}
        for sites, order in LAYOUTS:
            accuracy, error, seconds = run(*found, sites, order, **options)
            shown = "".join(map(str, order))
            print(
                f"| {name} | {sites} | {shown} | {accuracy:.4f} | {error:.3f} | {seconds:.0f} |",
                flush=True,
            )
        if name == "resnet18":
            print(f"| a pooled linear probe | | | {probe(*found):.4f} | | |")
