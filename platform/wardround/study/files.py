"""Reads studies from TOML files or built-in names, applies overrides, and writes them back."""

import copy
import os
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from wardround import plugins
from wardround.errors import InputError, suggest
from wardround.study.schema import Study
from wardround.text import read_text

StudyLike = Study | str | os.PathLike[str]


def load_study(source: StudyLike, overrides: Mapping[str, Any] | None = None) -> Study:
    """The study in a file, built in under a name, or given, with dotted keys overridden."""
    if isinstance(source, Study):
        keys, origin = _given_keys(source), "The study"
    else:
        keys, origin = _read(source), os.fspath(source)
    for dotted, value in (overrides or {}).items():
        _assign(keys, dotted, value)
    try:
        return Study.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"{origin}: {_explain(error)}") from None


def parse_overrides(settings: Iterable[str]) -> dict[str, Any]:
    """`KEY=VALUE` pairs with TOML values. A bare word is text, since shells eat quotes."""
    overrides = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting}: write KEY=VALUE, such as training.rounds=20.")
        try:
            overrides[key.strip()] = tomllib.loads(f"value = {value}")["value"]
        except tomllib.TOMLDecodeError as error:
            if value.lstrip().startswith(("[", "{")):
                raise InputError(f"--set {setting}: not a TOML value ({error}).") from None
            overrides[key.strip()] = value.strip()
    return overrides


def study_text(study: Study) -> str:
    """The study as a TOML file. A DataFrame has no file name, so its `table` is left out."""
    keys = study.model_dump(exclude={"data": {"table"}}, exclude_none=True)
    if isinstance(study.data.table, Path):
        keys["data"] = {"table": str(study.data.table)} | keys["data"]
    return tomli_w.dumps(keys)


def study_name(source: StudyLike) -> str:
    """A short name for folders and titles."""
    return "study" if isinstance(source, Study) else Path(source).stem


def _given_keys(study: Study) -> dict[str, Any]:
    keys = study.model_dump(exclude={"data": {"table"}}, exclude_unset=True)
    keys["data"]["table"] = study.data.table
    return keys


def _read(source: str | os.PathLike[str]) -> dict[str, Any]:
    path, built_in = Path(source), plugins.installed("studies")
    if not os.path.isfile(path):  # noqa: PTH113
        if str(source) not in built_in:
            hint = suggest(path.stem, built_in)
            raise InputError(f"'{source}' is neither a study file nor a built-in study. {hint}")
        path = plugins.find("studies", str(source))
    try:
        keys = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}.") from None
    data = keys.get("data")
    if isinstance(data, dict) and isinstance(data.get("table"), str):
        data["table"] = path.parent / os.path.expanduser(data["table"])  # noqa: PTH111
    return keys


def _assign(keys: dict[str, Any], dotted: str, value: Any) -> None:
    """Sets `a.b.c`. Within a list, a part is a position from 0 or an entry's name."""
    *parents, last = dotted.split(".")
    if parents[:1] == ["strategies"]:
        keys.setdefault("strategies", [x.name for x in Study.model_fields["strategies"].default])
    node: Any = keys
    for part in parents:
        place = _place(node, part, dotted)
        child = node.get(place, {}) if isinstance(node, dict) else node[place]
        node[place] = {"name": child} if isinstance(child, str) else copy.copy(child)
        node = node[place]
    node[_place(node, last, dotted)] = value


def _place(node: Any, part: str, dotted: str) -> Any:
    if isinstance(node, dict):
        return part
    for position, entry in enumerate(node if isinstance(node, list) else ()):
        if part in (str(position), entry.get("name") if isinstance(entry, dict) else entry):
            return position
    raise InputError(f"Cannot set {dotted}: the study has no '{part}' there.")


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    place = first["loc"][:2]
    key = ".".join(map(str, place))
    if first["type"] == "missing":
        return f"{'.'.join(map(str, first['loc']))} is required."
    if first["type"] == "value_error":
        return f"{key}: " * bool(key) + str(first["ctx"]["error"])
    wishes = dict.fromkeys(e["msg"] for e in error.errors() if e["loc"][:2] == place)
    wish = ", or ".join(wish.removeprefix("Input should be ") for wish in wishes)
    verb = " should be" if first["msg"].startswith("Input should be") else ":"
    return f"{key}{verb} {wish}, not {first['input']!r}."
