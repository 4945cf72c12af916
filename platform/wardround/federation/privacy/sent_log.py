"""The log of what leaves a site."""

import csv
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from wardround.federation.messages import Request
from wardround.payloads import Payload
from wardround.text import inert

HEADER = ("site", "stage", "round", "message", "name", "shape", "bytes")
Entry = tuple[str, int, int, str, str, str, int]


def entries(site: str, request: Request[Any], answer: Payload) -> Iterator[Entry]:
    """Yields a log entry for each tensor of the answer, and for each of its other facts."""
    when = inert(site), request.stage, request.round, request.label
    for name, fact in answer.facts.items():
        yield *when, name, "", len(json.dumps(fact))
    for name, tensor in answer.tensors.items():
        yield *when, inert(name), " x ".join(map(str, tensor.shape)), tensor.nbytes


def append(path: Path, rows: Iterable[Entry], keep: int | None = None) -> int:
    """Adds the rows after the log's first `keep` bytes, or all. Returns its size."""
    with path.open("a", encoding="utf-8", newline="") as file:
        size = file.truncate(file.tell() if keep is None else min(keep, file.tell()))
        csv.writer(file, lineterminator="\n").writerows([*[HEADER] * (not size), *rows])
    return path.stat().st_size
