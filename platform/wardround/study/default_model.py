"""Chooses the model of a study that has images, forms or comparisons, and names none."""

from typing import Any

from wardround.models import Analytic, Siamese
from wardround.study.sections import Section


def with_default_model(given: dict[str, Any]) -> dict[str, Any]:
    """Fills in the model's name among a study's keys, which are not yet validated."""
    model, data = given.get("model", {}), given.get("data")
    model = {"name": model} if isinstance(model, str) else model
    if not isinstance(model, dict) or not (name := _name(given, model)):
        return given
    model = {"name": name} | model
    if model["name"] == "analytic" and _has(data, "image_size"):
        model = {"size": dict(given["data"])["image_size"]} | model
    return given | {"model": model}


def _name(given: dict[str, Any], options: dict[str, Any]) -> str | None:
    data = given.get("data")
    forms = given["forms"].values() if isinstance(given.get("forms"), dict) else ()

    def in_forms(*keys: str) -> bool:
        return any(_has(form, *keys) for form in forms)

    images, pictured = _has(data, "images", "image_file"), in_forms("images", "image_file")
    compared = _has(data, "comparisons") or _has(given, "graders")
    trained = compared or _has(given, "pretraining") or in_forms("retired", "volumes")
    fixed = options.keys() <= vars(Analytic()).keys() and options.get("frozen", True)
    siamese = images or options.keys() <= vars(Siamese()).keys()
    defaults = {
        "analytic": (images or pictured) and fixed and not trained,
        "progressive": pictured or in_forms("retired"),
        "siamese": siamese and (compared or (images and _has(data, "grades"))),
        "node": images,
    }
    return next((name for name, applies in defaults.items() if applies), None)


def _has(section: Any, *keys: str) -> bool:
    own = dict(section) if isinstance(section, dict | Section) else {}
    return any(own.get(key) is not None and own[key] is not False for key in keys)
