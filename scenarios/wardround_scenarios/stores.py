"""Where a clinic's forms are kept: a folder of tables, or a MongoDB database."""

import csv
import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.results.folder import replacing, write_text
from wardround.study.data_keys import Data
from wardround.text import read_text
from wardround_scenarios.delimited import find_header
from wardround_scenarios.reading import Table, read_other

Chooser = Callable[[Table], np.ndarray]
"""Says which of a table's rows are meant."""
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")


class Store(ABC):
    @abstractmethod
    def sources(self, form: str) -> list[Path | pd.DataFrame]:
        """The form's rows; none if it has none."""

    @abstractmethod
    def add(self, form: str, rows: pd.DataFrame) -> None:
        """Keeps what is there."""

    @abstractmethod
    def remove(self, data: Data, chosen: Chooser) -> int:
        """From every form. Returns how many rows went."""


class Folder(Store):
    """A form is the file FORM.csv, or one of another format, and the files in FORM/."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def sources(self, form: str) -> list[Path | pd.DataFrame]:
        return [*self._files(f"{form}.*"), *self._files(f"{form}/*")]

    def add(self, form: str, rows: pd.DataFrame) -> None:
        (folder := self.path / form).mkdir(parents=True, exist_ok=True)
        number = 1 + max(
            (int(x.stem) for x in folder.glob("*.parquet") if x.stem.isdigit()), default=0
        )
        with replacing(folder / f"{number:06}.parquet") as partial:
            _typed(rows).to_parquet(partial, index=False)

    def remove(self, data: Data, chosen: Chooser) -> int:
        found = []
        for path in self._files("*") + self._files("*/*"):
            table = read_other(path, data, "data.store", _ids(data))
            if (gone := chosen(table)).any():
                if path.suffix == ".xlsx":
                    raise InputError(f"{path} cannot be rewritten without loss. Save it as CSV.")
                found.append((path, table, gone))
        for path, table, gone in found:
            drop_rows(path, table, gone, _ids(data))
        return sum(int(gone.sum()) for _, _, gone in found)

    def _files(self, pattern: str) -> list[Path]:
        files = (
            x for x in self.path.glob(pattern) if x.suffix in SUFFIXES and x.name[0] not in ".~"
        )
        return sorted(files)


class Mongo(Store):
    """A form is a collection, with a document for each row. No value is ever part of a query."""

    def __init__(self, database: Any) -> None:
        self.database = database

    def sources(self, form: str) -> list[Path | pd.DataFrame]:
        rows = pd.DataFrame(self.database[form].find({}, {"_id": False}).sort("_id"))
        return [rows.set_axis(rows.index + 1)] if len(rows) else []

    def add(self, form: str, rows: pd.DataFrame) -> None:
        records = _typed(rows).to_dict("records")
        self.database[form].insert_many(
            {k: v for k, v in x.items() if pd.notna(v)} for x in records
        )

    def remove(self, data: Data, chosen: Chooser) -> int:
        removed = 0
        for form in self.database.list_collection_names():
            documents = list(self.database[form].find())
            if documents:
                gone = np.flatnonzero(chosen(Table(pd.DataFrame(documents), form, data)))
                keys = [documents[row]["_id"] for row in gone]
                removed += self.database[form].delete_many({"_id": {"$in": keys}}).deleted_count
        return removed


@contextmanager
def open_store(address: str | None) -> Iterator[Store | None]:
    if not address or not address.startswith("mongodb"):
        yield Folder(Path(address)) if address else None
        return
    try:
        import pymongo
    except ImportError:
        raise InputError(
            "MongoDB needs pymongo. Install Wardround with the extra [mongodb]."
        ) from None
    secret = os.environ.get("WARDROUND_MONGODB_PASSWORD")
    options: dict[str, Any] = {"serverSelectionTimeoutMS": 5000} | (
        {"password": secret} if secret else {}
    )
    try:
        client: Any = pymongo.MongoClient(address, **options)
        with client:
            yield Mongo(client.get_default_database())
    except pymongo.errors.PyMongoError as error:
        raise InputError(f"data.store, {address}: {str(error).partition(', Timeout')[0]}") from None


def drop_rows(path: Path, table: Table, gone: np.ndarray, wanted: list[str]) -> None:
    """Writes a table's file again without some rows. Every other cell stays as it was."""
    if path.suffix == ".parquet":
        import pyarrow.parquet as parquet

        with replacing(path) as partial:
            whole = parquet.read_table(path)
            kept = ~np.isin(np.arange(1, len(whole) + 1), table.frame.index[gone])
            parquet.write_table(whole.filter(kept), partial)
        return
    text, out, rows = read_text(path), io.StringIO(), set(table.frame.index[gone])
    delimiter = find_header(text, wanted, path)[2]
    lines = enumerate(
        csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True), 1
    )
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(
        x for n, x in lines if n not in rows
    )
    write_text(path, out.getvalue())


def _ids(data: Data) -> list[str]:
    return [name for name in (data.patient, data.site, data.item, "patient", "site") if name]


def _typed(rows: pd.DataFrame) -> pd.DataFrame:
    """A column of mixed cells becomes text."""
    return rows.astype({name: "str" for name, kind in rows.dtypes.items() if kind.kind == "O"})
