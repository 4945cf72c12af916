"""Any Avalanche benchmark as a table, whose stages are its experiences."""

import functools
import json
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from wardround import plugins
from wardround.errors import InputError
from wardround_scenarios.sources import pixels

STREAMS = {
    "train": "train",
    **dict.fromkeys(("valid", "validation", "val"), "validation"),
    "test": "test",
}


@dataclass(frozen=True)
class AvalancheBenchmark:
    """A class-, task- or domain-incremental Avalanche benchmark, spread over the study's sites.

    Items are read once, so a random transform is drawn once. With several task labels, each task
    has its own labels, and only those compete for its items. Where a held-out stream has no
    experience for each stage, an item goes to the stage that brings its task and label.
    """

    benchmark: Annotated[str, "`module:name` of a benchmark, or of a function that makes one."]
    options: Annotated[dict[str, Any], "The function's arguments."] = field(default_factory=dict)
    flatten: Annotated[bool, "Make each pixel a column, for models such as `mlp`."] = False

    def defaults(self) -> dict[str, dict[str, Any]]:
        table, x = self._read()
        data = {"item": "item", "split": "split", "targets": ["label"]}
        numeric = table["label"].dtype.kind == "f"
        data["kind"] = "score" if numeric else "class"
        data |= {"images": "item"} if self._pictures(x) else {"features": ["x*"]}
        data |= {"heads": "task"} if table["task"].nunique() > 1 and not numeric else {}
        stream = {"by": "batch", "batch": "experience", "stages": int(table["experience"].max())}
        scaling = {"intensities": self.flatten and x.ndim > 2}
        return {"data": data, "stream": stream, "scaling": scaling}

    def table(self) -> Any:
        table, x = self._read()
        return table if self._pictures(x) else pixels.with_columns(table, x)

    def images(self) -> np.ndarray:
        """The images as bytes, scaled to the range of the first experience's training images."""
        table, x = self._read()
        first = x[((table["split"] == "train") & (table["experience"] == 1)).to_numpy()]
        low, high = float(first.min()), float(first.max())
        return np.asarray((255 * (x - low) / (high - low or 1)).round().clip(0, 255), np.uint8)

    def _pictures(self, x: np.ndarray) -> bool:
        return x.ndim > 2 and not self.flatten

    def _read(self) -> tuple[Any, np.ndarray]:
        found = plugins.find("scenarios", self.benchmark)
        return _contents(found, json.dumps(self.options), self.benchmark)


@functools.lru_cache(maxsize=1)
def _contents(found: Any, options: str, name: str) -> tuple[Any, np.ndarray]:
    import pandas as pd
    import torch

    from wardround.learning.network import seeded

    rows, inputs = [], []
    with seeded(torch.device("cpu"), name):
        streams = getattr(found(**json.loads(options)) if callable(found) else found, "streams", {})
        if "train" not in streams:
            raise InputError(f"'{name}' should be an Avalanche benchmark with a train stream.")
        for stream in (stream for stream in STREAMS if stream in streams):
            for number, experience in enumerate(streams[stream], 1):
                dataset = experience.dataset.eval()
                for x, y, *task in (dataset[i] for i in range(len(dataset))):
                    inputs.append(np.asarray(x, np.float32))
                    label, task_label = np.asarray(y).item(), int(task[-1]) if task else 0
                    rows.append((STREAMS[stream], number, label, task_label))
    table = pd.DataFrame(rows, columns=["split", "experience", "label", "task"])
    stages, train = len(streams["train"]), table[table["split"] == "train"]
    for stream in (x for x in STREAMS if x in streams and len(streams[x]) != stages):
        own = table[table["split"] == STREAMS[stream]]
        table.loc[own.index, ["experience", "task"]] = _placed(own, train, stream, name)
    return table.reset_index(names="item"), np.stack(inputs)


def _placed(items: Any, train: Any, stream: str, name: str) -> Any:
    """Each held-out item's experience and task, from the training items that are like it.

    That is the first with its task and label. A label that every experience has says nothing of
    the stage, so its items are dealt out to all in turn.
    """
    tasked = items["task"].nunique() > 1
    keys = ["task"] * tasked + ["label"] * (train["label"].dtype.kind != "f")
    items, train = (x.assign(kind=0) for x in (items, train))
    found = train.drop_duplicates([*{"experience", "task", *keys}]).groupby(["kind", *keys])
    homes = {key: rows[["experience", "task"]].to_numpy() for key, rows in found}
    placed, last = items[["experience", "task"]].copy(), train["experience"].max()
    for key, rows in items.groupby(["kind", *keys]):
        own = homes.get(key, np.array([[last, rows["task"].iloc[0]]]))
        if "label" in keys and len({*own[:, 1]}) > 1:
            raise InputError(
                f"The {stream} stream of '{name}' gives all its items one task, but several tasks "
                f"have the label {key[-1]}. Give each item its task label."
            )
        own = own if len({*own[:, 0]}) == train["experience"].nunique() else own[:1]
        placed.loc[rows.index] = own[np.arange(len(rows)) % len(own)]
    return placed
