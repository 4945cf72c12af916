"""The stores that keep a clinic's forms: a folder of tables, or a MongoDB database."""

import csv
import gzip
import io
import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wardround.disk import replacing
from wardround.errors import InputError, explained
from wardround.study.data_keys import Data
from wardround.text import read_text
from wardround_scenarios.tables.delimited import find_header
from wardround_scenarios.tables.reading import WORKBOOKS, Table, read_other

SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".pq", *WORKBOOKS)


@dataclass(frozen=True)
class Part:
    """A file or a collection, from which rows may have to go."""

    table: Table
    drop: Callable[[np.ndarray], object] | None
    """Takes out the rows of a mask. None for a workbook, which would lose more than those."""


class Store(ABC):
    @abstractmethod
    def sources(self, form: str) -> list[Path | pd.DataFrame]:
        """The form's rows; none if it has none."""

    @abstractmethod
    def add(self, form: str, rows: pd.DataFrame) -> None:
        """Adds rows to a form, keeping those that it has."""

    @abstractmethod
    def parts(self, data: Data) -> Iterator[Part]:
        """Yields the files or collections of every form."""


class Folder(Store):
    """A store in a folder. A form is FORM.csv, or a file of another format, and those in FORM/."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def sources(self, form: str) -> list[Path | pd.DataFrame]:
        return [*self._files(f"{form}.*"), *self._files(f"{form}/*")]

    def add(self, form: str, rows: pd.DataFrame) -> None:
        (folder := self.path / form).mkdir(parents=True, exist_ok=True)
        numbers = (int(x.stem) for x in folder.glob("*.parquet") if x.stem.isdigit())
        with replacing(folder / f"{1 + max(numbers, default=0):06}.parquet") as new:
            _typed(rows).to_parquet(new, index=False)

    def parts(self, data: Data) -> Iterator[Part]:
        return file_parts(self._files("*") + self._files("*/*"), data)

    def _files(self, pattern: str) -> list[Path]:
        files = (x for x in self.path.glob(pattern) if x.name[0] not in ".~")
        return sorted(x for x in files if _format(x) in SUFFIXES)


class Mongo(Store):
    """A MongoDB store: a collection per form, a document per row. No value is part of a query."""

    def __init__(self, database: Any) -> None:
        self.database = database

    def sources(self, form: str) -> list[Path | pd.DataFrame]:
        rows = pd.DataFrame(self.database[form].find({}, {"_id": False}).sort("_id"))
        return [rows.set_axis(rows.index + 1)] if len(rows) else []

    def add(self, form: str, rows: pd.DataFrame) -> None:
        records = _typed(rows).to_dict("records")
        filled = ({k: v for k, v in x.items() if pd.notna(v)} for x in records)
        self.database[form].insert_many(filled)

    def parts(self, data: Data) -> Iterator[Part]:
        for form in self.database.list_collection_names():
            if documents := list(self.database[form].find()):
                table = Table(pd.DataFrame(documents), f"The form '{form}'", data)
                yield Part(table, partial(self._drop, form, [x["_id"] for x in documents]))

    def _drop(self, form: str, keys: list[Any], gone: np.ndarray) -> None:
        self.database[form].delete_many({"_id": {"$in": [*itertools.compress(keys, gone)]}})


@contextmanager
def open_store(address: str | None) -> Iterator[Store | None]:
    if not address or not address.startswith("mongodb"):
        yield Folder(Path(address)) if address else None
        return
    fix = "Install Wardround with the extra [mongodb]."
    with explained("MongoDB needs pymongo", fix, ImportError):
        import pymongo
    secret = os.environ.get("WARDROUND_MONGODB_PASSWORD")
    options: dict[str, Any] = {"password": secret} if secret else {}
    try:
        client: Any = pymongo.MongoClient(address, serverSelectionTimeoutMS=5000, **options)
        with client:
            yield Mongo(client.get_default_database())
    except pymongo.errors.PyMongoError as error:
        raise InputError(f"data.store, {address}: {str(error).partition(', Timeout')[0]}") from None


def file_parts(paths: Iterable[Path], data: Data) -> Iterator[Part]:
    """Yields a part for each file, named by its real path. Only ids matter, so decimals do not."""
    plain = data.changed(decimal=".")
    for path in (x.resolve() for x in paths if x.is_file() and x.stat().st_size):
        table = read_other(path, plain, "data.store", _ids(data))
        drop = partial(_drop_rows, path, table, _ids(data))
        yield Part(table, None if _format(path) in WORKBOOKS else drop)


def _format(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).suffix.lower()


def _drop_rows(path: Path, table: Table, wanted: list[str], gone: np.ndarray) -> None:
    """Writes a table's file again without some rows. Every other cell stays as it was."""
    if _format(path) in (".parquet", ".pq"):
        import pyarrow.parquet as parquet

        with replacing(path) as new:
            whole = parquet.read_table(path)
            kept = ~np.isin(np.arange(1, len(whole) + 1), table.frame.index[gone])
            parquet.write_table(whole.filter(kept), new)
        return
    text, out, rows = read_text(path), io.StringIO(), set(table.frame.index[gone])
    delimiter = find_header(text, wanted, path)[2]
    lines = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    left = (line for number, line in enumerate(lines, 1) if number not in rows)
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(left)
    with replacing(path) as new:
        content = out.getvalue().encode()
        new.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def _ids(data: Data) -> list[str]:
    return [name for name in (data.patient, data.site, data.item, "patient", "site") if name]


def _typed(rows: pd.DataFrame) -> pd.DataFrame:
    """Converts each column of mixed cells to text."""
    return rows.astype({name: "str" for name, kind in rows.dtypes.items() if kind.kind == "O"})
