"""`wardround init`: guesses what a table's columns mean, and writes that down as a study."""

import json
import re
import textwrap
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wardround.errors import InputError
from wardround.outcomes import KINDS
from wardround.outcomes.score import FEW
from wardround.study import Study
from wardround.study.data_keys import Data
from wardround.text import natural
from wardround_scenarios.cohorts import leak_checks
from wardround_scenarios.cohorts.cohort import SPLIT_WORDS, read_cohort
from wardround_scenarios.images.volumes import is_nifti
from wardround_scenarios.streams.arranging import settle_task
from wardround_scenarios.tables import cells
from wardround_scenarios.tables.reading import Table, matching
from wardround_scenarios.tables.records import read_sources
from wardround_scenarios.tables.wide import lengthened

ROLES = {
    "patient": r"(patient|subject|participant|person|pt|case|record)\W?_?(id|no|num|number|#)?$"
    r"|^(p|r|study_?)?id$|^mrn$",
    "site": r"^(site|clinic|cent(re|er)|hospital|institution|ward)\W?_?(id|name|code)?$",
    "time": r"date$|^(day|week|month|year)s?$|time$|^visit|^session|offset$|^age$|^date",
    "target": r"target|label|outcome|score|grade|^state$|stage|severity|diagnos|mmse|updrs",
}
MEANINGS = {
    "table": "relative to this file",
    "header": "the file has none: give the columns their real names",
    "wide": "the part of a column's name that tells its visit, and that visit's time",
    "patient": "unique within a site; without it, each row is one patient",
    "site": "without it, sites are simulated",
    "time": "numbers in any unit, or dates; without it, nothing is forecast",
    "targets": "a guess: name what you want to predict",
    "kind": "score (a number), grade (ordered) or class",
    "split": "train, validation or test",
    "images": "a column of files",
    "missing": "values that stand for a gap",
    "features": "no other column ever reaches a model",
}
CODES = (-999, -99, -9, -4, -1, 99, 999, 9999)
MANY_LEVELS = 50
FILES = r"(?i)\.(png|jpe?g|nii|nii\.gz)$"


def draft(path: Path, shown: str) -> str:
    """Drafts the text of a study for a table, which the study names as `shown`."""
    keys: dict[str, Any] = {"table": shown}
    table = _read(path, keys)
    types = {str(name): dtype.kind for name, dtype in table.frame.dtypes.items()}
    numeric = {x for x in types if types[x] == "O" and cells.holds_numbers(table, x)}
    numeric |= {x for x in types if types[x] in "iuf"}
    names = [x for x in table.frame.columns[~table.frame.columns.duplicated(keep=False)] if x]
    counts, left_out = table.frame[names].nunique(), dict[str, str]()
    _find_roles(table, names, keys)
    names = [x for x in names if x not in [value for key, value in keys.items() if key != "table"]]
    firsts = {x: str(next(iter(table.frame[x].dropna()), "")) for x in names if x not in numeric}
    files = {x: is_nifti(Path(cell)) for x, cell in firsts.items() if re.search(FILES, cell)}
    for name in names:
        if reason := _unusable(table, name, name in numeric, int(counts[name]), name in files):
            left_out[name] = reason
        elif _is_second_id(table, name, int(counts[name]), keys):
            left_out[name] = "they look like ids or names"
    usable = [name for name in names if name not in left_out]
    target = _target(table, usable or names, numeric, keys)
    kinds = (x for x in KINDS if KINDS[x].looks_like(target in numeric, int(counts[target])))
    keys |= {"targets": [target], "kind": next(kinds)}
    numbers = table.frame[list(dict.fromkeys([*usable, target]))].select_dtypes("number")
    keys |= {"missing": ["inf"]} if np.isinf(numbers.to_numpy(np.float64)).any() else {}
    keys["features"] = [name for name in usable if name != target]
    left_out |= _suspects(table, keys)
    keys["features"] = [name for name in keys["features"] if name not in left_out]
    return _text(keys, left_out, _codes(numbers), files)


def _read(path: Path, keys: dict[str, Any]) -> Table:
    def read(most: int | None = None) -> Table:
        data = Data.model_validate(keys | {"table": path, "targets": ["?"]}).changed(targets=[])
        sources, by_site = (matching(path) or [path])[:most], not (most or path.exists())
        return read_sources(sources, data, "The DataFrame", [], by_site)

    keys |= {"site": "file"} if not path.exists() else {}
    table = read(1)
    if pd.to_numeric(table.frame.columns.to_series(), errors="coerce").notna().mean() > 0.5:
        keys["header"] = [f"column{number + 1}" for number in range(table.frame.shape[1])]
    table = read() if "header" in keys or "site" in keys else table
    if table.frame.empty:
        raise InputError(f"{path} has no rows below its header.")
    if wide := _wide(list(table.frame.columns)):
        keys |= {"wide": wide, "time": "visit"}
        return lengthened(replace(table, data=table.data.changed(wide=wide, time="visit")))
    return table


def _wide(headers: list[str]) -> dict[str, int]:
    """Finds the marks of visits, such as `BL.` or `_m12`, in the headers of a wide table."""
    mark = r"(?:bl|base(?:line)?|(?:v|m|w|t|y|fu|visit|week|month|year|day|wave)_?\d+)"
    found = [m.groups() for x in headers if (m := re.fullmatch(rf"({mark}[._ ])(.+)", x, re.I))]
    ends = (re.fullmatch(rf"(.+?)([._ ]{mark})", x, re.I) for x in headers)
    found += [m.groups()[::-1] for m in ends if m]
    stubs = Counter(stub for _, stub in found)
    marks = {own: int(re.sub(r"\D", "", own) or 0) for own, stub in found if stubs[stub] > 1}
    distinct = len(set(marks.values())) == len(marks) > 1
    return dict(sorted(marks.items(), key=lambda pair: pair[1])) if distinct else {}


def _find_roles(table: Table, names: list[str], keys: dict[str, Any]) -> None:
    def named(role: str) -> list[str]:
        found = (x for x in names if re.search(ROLES[role], x, re.I))
        return [x for x in found if table.frame[x].notna().any()]

    for role in "patient", "site":
        whole = [x for x in named(role) if not table.frame[x].hasnans]
        whole = [x for x in whole if table.frame[x].nunique() > 1]
        if role == "patient":  # Beside an id that repeats, one that does not is the visit's.
            counts = table.frame[whole].nunique()
            whole.sort(key=lambda x: (counts[x] <= 2, counts[x] == len(table.frame), -counts[x]))
        keys |= {role: whole[0]} if whole and role not in keys else {}
    for name in (x for x in names if table.frame[x].dtype.kind == "O"):
        if {str(x).strip().lower() for x in table.frame[name].unique()[:9]} <= SPLIT_WORDS.keys():
            keys["split"] = name
    if "patient" in keys and "time" not in keys:
        each = table.frame.groupby([keys[role] for role in ("site", "patient") if role in keys])
        timed = [x for x in named("time") if _is_time(table, x) and each[x].nunique().mean() > 1.2]
        timed.sort(key=lambda x: (x.lower() == "age", -round(each[x].nunique().mean(), 1)))
        keys |= {"time": timed[0]} if timed else {}


def _is_time(table: Table, name: str) -> bool:
    try:
        cells.times(table, name)
    except InputError as error:
        return "two ways" in str(error)
    return True


def _unusable(table: Table, name: str, numeric: bool, count: int, file: bool) -> str | None:
    if file:
        return "they are files; see below"
    if count < 2:
        return "they never vary"
    if re.search(r"(^|[\W_])(id|name)$", name, re.I):
        return "they look like ids or names"
    kind = table.frame[name].dtype.kind
    if kind == "M" or (kind == "O" and cells.holds_dates(cells.words(table, name))):
        return "they hold dates"
    if numeric:
        mixed = kind == "O" and cells.parsed(table, name)[1].any()
        return "they mix numbers and words" if mixed else None
    return "they are text with many values" if count > MANY_LEVELS else None


def _is_second_id(table: Table, name: str, count: int, keys: dict[str, Any]) -> bool:
    """Whether a column is another id: by its name, or as it numbers rows or patients one by one."""
    if count <= FEW:
        return False
    if re.search(ROLES["patient"], name, re.I) or re.search(r"[a-z]I[Dd]$", name):
        return True
    if count < MANY_LEVELS:
        return False
    own = table.frame[name]
    column = cells.parsed(table, name)[0] if own.dtype.kind == "O" else own.to_numpy(np.float64)
    if not np.isfinite(column).all() or (column % 1).any() or np.ptp(column) > 1.5 * count:
        return False
    if count == len(column) or "patient" not in keys:
        return count == len(column)
    each = table.frame.groupby([keys[role] for role in ("site", "patient") if role in keys])
    return bool(each.ngroups == count and each[name].nunique().max() == 1)


def _target(table: Table, names: list[str], numeric: set[Any], keys: dict[str, Any]) -> str:
    """Guesses the target: best the last that varies by visit, is mostly filled and is so named."""
    if not names:
        raise InputError(f"{table.name} has no column that could be predicted.")
    frame = table.frame[names[-200:] if len(names) > 400 else names]
    varies = pd.Series(True, frame.columns)
    if "time" in keys and "patient" in keys:
        varies = frame.groupby(table.frame[keys["patient"]].to_numpy()).nunique().mean() > 1.2

    def merit(x: str) -> tuple[bool, ...]:
        named = bool(re.search(ROLES["target"], x, re.I))
        return varies[x], frame[x].notna().mean() > 0.6, named, x in numeric

    return max(frame.columns[::-1], key=merit)


def _suspects(table: Table, keys: dict[str, Any]) -> dict[str, str]:
    try:
        study = settle_task(Study(data=Data(**keys)))
        found = leak_checks.suspects(read_cohort(replace(table, data=study.data), study), study)
    except ValueError:  # `check` will say what is wrong.
        return {}
    return {name: f"they may tell the future: {why}" for name, why in found.items()}


def _codes(numbers: pd.DataFrame) -> list[int]:
    """Finds the usual codes for a missing value that lie far from a column's other values."""
    found = set()
    for code in CODES:
        for name in numbers.columns[(numbers == code).any()]:
            rest = numbers[name][numbers[name] != code]
            if code < 0 <= rest.min() - (code == -1) or code > 3 * rest.max():
                found.add(code)
    return sorted(found)


def _text(
    keys: dict[str, Any], left_out: dict[str, str], codes: list[int], files: dict[str, bool]
) -> str:
    def quoted(value: Any) -> str:
        if isinstance(value, dict):
            return "{ " + ", ".join(f"{quoted(k)} = {v}" for k, v in value.items()) + " }"
        if isinstance(value, list) and len(value) > 6:
            rows = (", ".join(map(quoted, value[i : i + 6])) for i in range(0, len(value), 6))
            return "[\n" + "".join(f"    {row},\n" for row in rows) + "]"
        return json.dumps(value, ensure_ascii=False)

    lines = ["# A draft. Read it through, and then try: wardround check FILE", "", "[data]"]
    for key in (key for key in MEANINGS if key in keys):
        lines += [f"# {MEANINGS[key]}", f"{key} = {quoted(keys[key])}"]
    lines += ["# features whose numbers are codes, and not amounts", "categorical = []"]
    if codes and "missing" not in keys:
        lines.append("# these look like codes for a gap; if they are, take the # away")
        lines.append(f"# missing = {codes}")
    for reason in sorted(set(left_out.values()), key=natural):
        names = ", ".join(name for name, why in left_out.items() if why == reason)
        text = f"# Left out, since {reason}: {names}"
        lines += ["", *textwrap.wrap(text, 98, subsequent_indent="#   ")]
    for name, volumes in files.items():
        form = re.sub("[^A-Za-z0-9]", "_", name)
        lines += ["", f"# [forms.{form}_scan]", f"# images = {quoted(name)}"]
        lines += ["# volumes = true"] * volumes
    return "\n".join(lines) + "\n"
