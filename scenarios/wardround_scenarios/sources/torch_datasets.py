"""Torch `Dataset`s of (inputs, label) items, as a table."""

import hashlib
from collections.abc import Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wardround.errors import InputError, explained, suggest
from wardround.study.datasets import ReadDatasets
from wardround_scenarios.sources import pixels
from wardround_scenarios.sources.image_sets import SPLIT_NAMES, WHOLE

IN_ORDER = {1: [WHOLE], 2: ["train", "test"], 3: ["train", "validation", "test"]}
SMALLEST_SIDE = 8


@dataclass(frozen=True, eq=False)
class Items(ReadDatasets):
    """Columns `item, image, label`, a `split` if several sets were given, and any inputs."""

    rows: Any
    inputs: np.ndarray
    flatten: bool = False

    def defaults(self, pictures: bool) -> dict[str, dict[str, Any]]:
        kind = "score" if self.rows["label"].dtype.kind == "f" else "class"
        data: dict[str, Any] = {"item": "item", "targets": ["label"], "kind": kind}
        data |= {"split": "split"} if "split" in self.rows else {}
        sides = sorted(self.inputs.shape[1:])
        coloured = len(sides) == 2 or (len(sides) == 3 and sides[0] in (1, 3))
        if pictures and coloured and sides[-2] >= SMALLEST_SIDE:
            return {"data": data | {"images": "image"}}
        return {"data": data | {"features": ["x*"]}, "scaling": {"intensities": True}}

    def provider(self, flatten: bool) -> "Items":
        return replace(self, flatten=flatten)

    def table(self) -> Any:
        return pixels.with_columns(self.rows, self.inputs) if self.flatten else self.rows

    def images(self) -> np.ndarray:
        return self.inputs


def read(given: Any) -> Items:
    """Reads one `Dataset`, a (train, test) pair, a triple with validation, or a dict of splits."""
    import pandas as pd
    import torch

    from wardround.learning.network import seeded

    rows, inputs = list[tuple[str, int, Any, str]](), list[np.ndarray]()
    for split, dataset in _by_split(given).items():
        with seeded(torch.device("cpu"), split):  # A random transform is drawn once.
            for place, (x, label) in enumerate(_items(dataset)):
                if inputs and x.shape != inputs[0].shape:
                    raise InputError(
                        f"the Dataset's item {place} has the shape {x.shape}, but its first has "
                        f"{inputs[0].shape}. Give it a transform that makes them alike."
                    )
                # By its place alone, a later Dataset's item would pass for one of this one's.
                digest = hashlib.blake2b(x.tobytes(), digest_size=4).hexdigest()
                rows.append((f"{split or 'item'}-{place}-{digest}", len(rows), label, split))
                inputs.append(x)
    table = pd.DataFrame(rows, columns=["item", "image", "label", "split"])
    return Items(table if rows[0][3] else table.drop(columns="split"), np.stack(inputs))


def _by_split(given: Any) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        parts = given if isinstance(given, list | tuple) else [given]
        if len(parts) not in IN_ORDER:
            raise InputError("give one Dataset, (train, test) or (train, validation, test).")
        return dict(zip(IN_ORDER[len(parts)], parts, strict=True))
    splits = {name: split for split, names in SPLIT_NAMES.items() for name in names}
    for name in given.keys() - splits.keys():
        raise InputError(f"'{name}' is not a split. {suggest(str(name), SPLIT_NAMES)}")
    if len(found := {splits[name]: dataset for name, dataset in given.items()}) < len(given):
        raise InputError(f"give each split once, not {', '.join(given)}.")
    return {split: found[split] for split in SPLIT_NAMES if split in found}


def _items(dataset: Any) -> Iterator[tuple[np.ndarray, Any]]:
    from torch.utils.data import Dataset, IterableDataset

    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Dataset):
        raise InputError(f"{type(dataset).__name__} should be a Dataset with items by position.")
    if not isinstance(dataset, Sized) or not len(dataset):
        raise InputError("each Dataset needs a length, and at least one item.")
    for place in range(len(dataset)):
        item = dataset[place]
        if not isinstance(item, list | tuple) or len(item) < 2:
            raise InputError("a Dataset's items should be pairs of inputs and a label.")
        yield _numbers(item[0]), pixels.one_label(item[1])


def _numbers(inputs: Any) -> np.ndarray:
    if hasattr(inputs, "detach"):
        inputs = inputs.detach().cpu()
        inputs = inputs.float() if inputs.is_floating_point() else inputs
    elif hasattr(inputs, "convert"):
        return pixels.as_bytes(inputs)
    fix = "They should be a tensor, an array or an image."
    with explained("cannot read a Dataset's inputs", fix, TypeError, ValueError):
        values = np.asarray(inputs)
        return values if values.dtype == np.uint8 else values.astype(np.float32)
