"""Picks a study's features and targets out of its table."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wardround.errors import InputError
from wardround.scenario.examples import Floats, looked_up
from wardround.study import Study
from wardround.text import inert, natural
from wardround_scenarios import cells
from wardround_scenarios.reading import Table, fold

MOST_LEVELS = 2000
MOST_LABELS = 200


@dataclass(frozen=True)
class Features:
    number_names: list[str]
    numbers: NDArray[np.float32]
    category_names: list[str]
    categories: NDArray[np.int32]
    levels: list[list[str]]
    forms: dict[str, str]
    """The form of each column that is on one."""


@dataclass(frozen=True)
class Targets:
    values: Floats
    """Scores, or codes of `labels`."""
    labels: list[str]
    spelling: dict[str, str]

    def recoded(self, labels: list[str]) -> Floats:
        """The values, as codes of a longer list of labels."""
        return looked_up(map(labels.index, self.labels), self.values) if labels else self.values


def read_features(table: Table, study: Study) -> Features:
    data = study.data
    names = expand(table, data.features, "data.features", _roles(table, study))
    forms: dict[str, str] = {}
    for form, keys in study.forms.items():
        for name in expand(table, keys.columns, f"forms.{form}.columns", _roles(table, study)):
            if forms.setdefault(name, form) != form:
                raise InputError(
                    f"'{name}' is on the forms '{forms[name]}' and '{form}'. Choose one."
                )
    heads = [table.column(data.heads, "data.heads")] if data.heads else []
    names = list(dict.fromkeys([*names, *forms, *heads]))
    targets = {
        *_target_columns(table, optional=True),
        *expand(table, data.graders, "data.graders", set()),
    }
    if study.task.predict == "same-visit" and (leaked := sorted(targets.intersection(names))):
        raise InputError(f"'{leaked[0]}' is a target, so it cannot be a feature too.")
    names = [name for name in names if name not in targets]  # Past targets are inputs anyway.
    declared = {*expand(table, data.categorical, "data.categorical", set()), *heads}
    kinds = dict(zip(table.frame.columns, (d.kind for d in table.frame.dtypes), strict=True))
    text = {
        name: None
        for name in names
        if name in declared or (kinds[name] not in "iuf" and not cells.holds_numbers(table, name))
    }
    numeric = [name for name in names if name not in text]
    fix = "If the column holds categories, add it to data.categorical."
    numbers = cells.numbers(table, numeric, fix, np.float32).astype(np.float32, copy=False)
    words = [cells.words(table, name) for name in text]
    categories = np.empty((len(table.frame), len(words)), np.int32)
    for place, (name, column) in enumerate(zip(text, words, strict=True)):
        if name not in declared and cells.holds_dates(column):
            raise InputError(
                f"{table.name}: '{name}' holds dates. Turn them into a number, such as an age, "
                "or take the column out of data.features."
            )
        if len(column.keys) > MOST_LEVELS:
            raise InputError(
                f"{table.name}: '{name}' has {len(column.keys):,} categories, and the limit is "
                f"{MOST_LEVELS:,}. Group them, or take the column out of data.features."
            )
        categories[:, place] = column.codes
    levels = [column.keys for column in words]
    return Features(numeric, numbers, list(text), categories, levels, forms)


def read_targets(table: Table, optional: bool) -> Targets:
    names = _target_columns(table, optional)
    if len(set(names)) < len(names):
        raise InputError("data.targets names a column twice.")
    return (
        read_labels(table, names)
        if names
        else Targets(np.full((len(table.frame), 1), np.nan), [], {})
    )


def _target_columns(table: Table, optional: bool = False) -> list[str]:
    """With graders' labels, the target that stands for theirs needs no column."""
    data = table.data
    implied = data.has_labels and data.targets[0] in ("grade", "severity")
    if (implied or optional) and not table.has(data.targets[0]):
        return []
    return [table.column(name, "data.targets") for name in data.targets]


def read_labels(table: Table, names: list[str]) -> Targets:
    """Columns of scores, grades or classes, as `data.kind` says."""
    data = table.data
    if data.kind == "score":
        fix = 'For labels, set data.kind = "class" or "grade".'
        return Targets(cells.numbers(table, names, fix).astype(np.float64), [], {})
    columns = [cells.words(table, name) for name in names]
    keys = [column.keys for column in columns]
    if data.heads:
        tasks = cells.words(table, table.column(data.heads, "data.heads"))
        columns = [_by_task(column, tasks) for column in columns]
        keys = [column.keys for column in columns]
    if data.kind == "grade":
        keys = [_grades(table, name, column) for name, column in zip(names, columns, strict=True)]
    pairs = (
        zip(own, column.spellings, strict=True) for own, column in zip(keys, columns, strict=True)
    )
    spelling = dict(sorted((pair for own in pairs for pair in own if pair[0]), reverse=True))
    if len(spelling) > MOST_LABELS:
        raise InputError(
            f"{table.name}: the targets have {len(spelling):,} labels, and the limit is "
            f'{MOST_LABELS}. If they are measurements, set data.kind = "score".'
        )
    labels = sorted(spelling, key=natural)
    codes = [np.array([labels.index(key) if key else np.nan for key in own]) for own in keys]
    values = [own[column.codes] for own, column in zip(codes, columns, strict=True)]
    return Targets(np.column_stack(values).astype(np.float64), labels, spelling)


def _by_task(labels: cells.Words, tasks: cells.Words) -> cells.Words:
    pairs, codes = np.unique(
        np.column_stack([tasks.codes, labels.codes]), axis=0, return_inverse=True
    )
    keys = [
        labels.keys[label] and f"{tasks.keys[task]}/{labels.keys[label]}" for task, label in pairs
    ]
    return cells.Words(codes, keys, keys)


def _grades(table: Table, name: str, column: cells.Words) -> list[str]:
    """Each word's grade as a number: its own, or its place in `data.levels`."""
    if not table.data.levels:
        fix = "For grades that are words, list them in order in data.levels."
        rows = np.unique(column.codes, return_index=True)[1]
        values = cells.numbers(table, [name], fix)[rows, 0]
        return ["" if np.isnan(value) else f"{value:.15g}" for value in values]
    places = {cells.word_key(str(x)): str(place) for place, x in enumerate(table.data.levels)}
    places |= {inert(key): place for key, place in places.items()} | {"": ""}
    for code, key in enumerate(column.keys):
        if key not in places:
            problem = f"'{column.spellings[code]}' is not in data.levels. Correct it, or add it."
            raise table.fault(int((column.codes == code).argmax()), name, problem)
    return [places[key] for key in column.keys]


def _roles(table: Table, study: Study) -> set[str]:
    data = study.data
    named = data.patient, data.site, data.series, data.time, data.split, data.item
    images = (form.images for form in study.pictures().values())
    graders = expand(table, data.graders, "data.graders", set())
    return {
        fold(name)
        for name in (*named, *images, *graders, study.stream.batch, *data.targets)
        if name
    }


def expand(table: Table, patterns: Sequence[str], key: str, reserved: set[str]) -> list[str]:
    """The columns that names and globs stand for. The table's order of columns has no say."""
    if not patterns:
        return []
    folded = {header: fold(header) for header in table.frame.columns if header}
    present, names = set(folded.values()), []
    for pattern in patterns:
        if fold(pattern) in present or not re.search(r"[*?\[]", pattern):
            names.append(table.column(pattern, key))
            continue
        match = re.compile(fnmatch.translate(fold(pattern))).match
        found = [h for h, text in folded.items() if match(text) and text not in reserved]
        if not found:
            raise InputError(f"{table.name} has no column that matches '{pattern}' ({key}).")
        names += [table.column(header, key) for header in sorted(found, key=folded.__getitem__)]
    return list(dict.fromkeys(names))
