"""Adds the keys by which a source of data describes itself to a study that does not give them."""

from typing import Any

from wardround.errors import InputError
from wardround.models import Model
from wardround.study.datasets import are_datasets, read_datasets
from wardround.study.sections import Choice, Section

INPUTS = {"features", "images"}


def with_source_defaults(given: dict[str, Any]) -> dict[str, Any]:
    """Fills in a study's keys, which are not yet validated."""
    data = given.get("data")
    if not isinstance(data, dict):
        return given
    if are_datasets(data.get("source")):
        if data.get("table") is not None:
            raise InputError("give only one of data.table and data.source.")
        data = data | {"table": data["source"], "source": None}
    if are_datasets(data.get("table")):
        return _of_datasets(given, data)
    if "targets" in data or not data.get("source"):
        return given
    source = Choice.model_validate(data["source"]).create("scenarios", object)
    defaults: dict[str, Any] = getattr(source, "defaults", dict)()
    stream = given.get("stream", {})
    if not isinstance(stream, dict | Section) or dict(stream).get("by") not in (None, "batch"):
        defaults.pop("stream", None)  # A source's own stages are batches.
    return _over(defaults, given)


def _over(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    return given | {key: own | dict(given.get(key, {})) for key, own in defaults.items()}


def _of_datasets(given: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    given = given | {"data": data | {"table": (table := read_datasets(data["table"]))}}
    if not INPUTS & data.keys():
        return _over(table.defaults(_reads_images(given.get("model"))), given)
    others = {key: x for key, x in table.defaults(False)["data"].items() if key not in INPUTS}
    return given if "targets" in data else _over({"data": others}, given)


def _reads_images(model: Any) -> bool:
    """A study that says nothing of its model gets one that does."""
    if isinstance(model, dict) and "name" not in model:
        return not model
    chosen = model and Choice.model_validate(model).create("models", Model)
    return not chosen or bool(chosen.sees or chosen.blocks)
