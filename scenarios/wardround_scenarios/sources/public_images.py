"""Public sets of labelled images, as a table and its images. None is fetched unless asked for."""

import io
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any
from zipfile import BadZipFile

import numpy as np
from annotated_types import Ge

from wardround import seeds
from wardround.errors import InputError, explained

Listing = tuple[Sequence[str], int, Callable[[int], np.ndarray]]
"""Each image's label; how many, from the start, are the training set; and a way to read one."""


def _reading(path: str, wanted: str) -> AbstractContextManager[None]:
    kinds = OSError, LookupError, ValueError, RuntimeError, EOFError, BadZipFile
    return explained(f"Cannot read {path}", f"data.source.path should be {wanted}.", *kinds)


@dataclass(frozen=True)
class CIFAR10:
    """CIFAR-10 (Krizhevsky, 2009) in random batches: columns `image, label, split, batch`.

    Training images come from its training set. Test images come from its test set, and validation
    images from whatever is left.
    """

    WANTED = (
        "torchvision's root folder (download = true fetches it), a folder of train/CLASS and "
        "test/CLASS images, or a .npz file of JPEGs"
    )

    path: Annotated[
        str,
        "torchvision's root; a folder of `train/CLASS/*` and `test/CLASS/*`; or a `.npz` with "
        "`classes` and, for `train` and `test`, `_jpeg` bytes, `_offsets` and `_labels`.",
    ] = "data"
    download: Annotated[bool, "Let torchvision fetch it into `path`."] = False
    batches: Annotated[int, Ge(1), "How many."] = 10
    train: Annotated[int, Ge(1), "Training images in each batch."] = 5000
    validation: Annotated[int, Ge(0), "Validation images in each batch."] = 500
    test: Annotated[int, Ge(0), "Test images in each batch."] = 500
    seed: Annotated[int, "Names the draw of the batches."] = 0

    def table(self) -> Any:
        import pandas as pd

        sizes = {"train": self.train, "validation": self.validation, "test": self.test}
        split = np.repeat(list(sizes), [size * self.batches for size in sizes.values()])
        rows = np.arange(len(split))
        labels = np.asarray(self._listing[0])[self._chosen]
        columns = {"item": self._chosen, "image": rows, "label": labels, "split": split}
        return pd.DataFrame(columns | {"batch": rows % self.batches + 1})

    def images(self) -> np.ndarray:
        """The image of each row of the table."""
        with _reading(self.path, self.WANTED):
            return np.stack([*map(self._listing[2], self._chosen)])

    @cached_property
    def _chosen(self) -> np.ndarray:
        labels, first, _ = self._listing
        train, others, test = (n * self.batches for n in (self.train, self.validation, self.test))
        if train > first or test > len(labels) - first or train + others + test > len(labels):
            raise InputError(
                f"{self.path} has {first:,} training and {len(labels) - first:,} test images, too "
                "few for these batches. Lower data.source.batches or their sizes."
            )
        random = seeds.generator("cifar10", self.seed)
        order = np.append(random.permutation(first), random.permutation(range(first, len(labels))))
        return np.append(order[: train + others], order[len(order) - test :])

    @cached_property
    def _listing(self) -> Listing:
        path = Path(self.path).expanduser()
        with _reading(self.path, self.WANTED):
            if path.suffix == ".npz":
                return _packed_jpegs(path)
            return _class_folders(path) if (path / "train").is_dir() else self._torchvision(path)

    def _torchvision(self, path: Path) -> Listing:
        from torchvision.datasets import CIFAR10

        parts = [CIFAR10(path, train, download=self.download) for train in (True, False)]
        images = np.concatenate([part.data for part in parts])
        labels = [part.classes[label] for part in parts for label in part.targets]
        return labels, len(parts[0]), images.__getitem__


def _decoded(file: Path | io.BytesIO) -> np.ndarray:
    from PIL import Image

    with Image.open(file, formats=("PNG", "JPEG")) as image:
        return np.asarray(image.convert("RGB"))


def _packed_jpegs(path: Path) -> Listing:
    with np.load(path, allow_pickle=False) as file:
        labels = [file["classes"][file[f"{split}_labels"]] for split in ("train", "test")]
        jpegs = [
            jpeg.tobytes()
            for split in ("train", "test")
            for jpeg in np.split(file[f"{split}_jpeg"], file[f"{split}_offsets"][1:-1])
        ]
    return [*labels[0], *labels[1]], len(labels[0]), lambda i: _decoded(io.BytesIO(jpegs[i]))


def _class_folders(path: Path) -> Listing:
    found = (path.glob(f"{split}/*/[!.]*") for split in ("train", "test"))
    kinds = ".png", ".jpg", ".jpeg"
    train, test = (sorted(x for x in own if x.suffix.lower() in kinds) for own in found)
    files = train + test
    return [file.parent.name for file in files], len(train), lambda i: _decoded(files[i])


@dataclass(frozen=True)
class MedMNIST:
    """A MedMNIST file (Yang et al., CC BY 4.0) with its split: columns `image, label, split`."""

    WANTED = "a MedMNIST .npz file, such as retinamnist.npz"

    path: Annotated[str, "The `.npz` file."] = "retinamnist.npz"

    def table(self) -> Any:
        import pandas as pd

        parts = self._parts("labels")
        labels = np.concatenate(parts)[:, 0]
        split = np.repeat(["train", "validation", "test"], [*map(len, parts)])
        rows = np.arange(len(labels))
        return pd.DataFrame({"item": rows, "image": rows, "label": labels, "split": split})

    def images(self) -> np.ndarray:
        """The image of each row of the table."""
        return np.concatenate(self._parts("images"))

    def _parts(self, name: str) -> list[np.ndarray]:
        with _reading(self.path, self.WANTED), np.load(Path(self.path).expanduser()) as file:
            return [file[f"{split}_{name}"] for split in ("train", "val", "test")]
