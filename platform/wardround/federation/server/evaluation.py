"""The server's questions about the model as it stands: how good is it, and how sure?"""

import functools

import torch

from wardround.examples.arrays import Columns, Integers
from wardround.federation.records import Ask
from wardround.federation.server.federation import Federation
from wardround.federation.server.merging import add
from wardround.scoring import intervals, thresholds
from wardround.scoring.metrics import measure
from wardround.scoring.tallies import blank_like
from wardround.strategy import Store, Validation

EARLIER = "earlier_"
"""In an update, begins the names of the last model's half-widths and thresholds."""


def remember_calibration(calibration: Store) -> None:
    """Before an update, which has only its own rows to calibrate on, however few they are."""
    for name in calibration.keys() & {"half_widths", "thresholds"}:
        calibration[EARLIER + name] = calibration[name].clone()


def score_stage(federation: Federation, columns: Columns) -> None:
    """Calibrates the intervals of scores, and then measures every stage's examples."""
    state, everyone = federation.state, range(len(federation.nodes))
    if columns.compared:
        _fit_thresholds(federation, columns)
        sums = {site: x.facts["sums"] for site, x in federation.ask(Ask.ORDER, everyone, {})}
        state.ordered.append((state.stage, [sums.get(site, [[0, 0]] * 2) for site in everyone]))
    if columns.kind == "score":
        units = torch.from_numpy(state.encoding.units)
        given = state.intervals | {"half_widths": units}

        @functools.cache
        def histogram(split: str) -> Integers:
            total = federation.total(Ask.CALIBRATE, everyone, {"split": split}, **given)
            return total["histogram"].numpy()

        widths = torch.from_numpy(intervals.calibrate(histogram)) * units
        if (earlier := state.intervals.pop(EARLIER + "half_widths", None)) is not None:
            scarce = torch.from_numpy(histogram("validation").sum(1) < intervals.ENOUGH)
            widths = torch.where(scarce, torch.fmax(widths, earlier), widths)
        state.intervals["half_widths"] = widths
    found = {s: x.parts() for s, x in federation.ask(Ask.SCORE, everyone, {}, **state.intervals)}
    tallies = [found.get(site) or blank_like(next(iter(found.values()))) for site in everyone]
    labels = [reply.pop("labels") for reply in tallies]
    state.scores[state.stage] = measure(tallies, labels, columns, state.encoding)


def _fit_thresholds(federation: Federation, columns: Columns) -> None:
    everyone = range(len(federation.nodes))
    sums = federation.total(Ask.HEADS, everyone, {"split": "validation"})
    if sums["gram"][0, 0] < thresholds.FEWEST:
        add(sums, federation.total(Ask.HEADS, everyone, {"split": "train"}))
    counts = None if columns.kind == "score" else sums["counts"].numpy()
    fitted = thresholds.fit_thresholds(sums["gram"].numpy(), counts)
    earlier = federation.state.intervals.pop(EARLIER + "thresholds", None)
    scarce = sums["gram"][0, 0] < thresholds.FEWEST
    if scarce and earlier is not None and earlier.shape == fitted.shape:
        fitted = earlier.numpy()
    federation.state.intervals["thresholds"] = torch.from_numpy(fitted)


def error_sums(federation: Federation, columns: Columns) -> Store:
    """For scores: adds the stage's training errors to those that their spread is modelled on."""
    state = federation.state
    if columns.kind != "score" or columns.compared:
        return {}
    errors = federation.total(Ask.ERRORS, state.trainers(), {})
    errors["errors"] += state.intervals.get("errors", 0)
    state.intervals |= errors
    return errors


def validate(federation: Federation) -> Validation:
    total = federation.total(Ask.VALIDATE, range(len(federation.nodes)), {})
    loss, examples, hits, labels = total["sums"].tolist()
    accuracy = hits / labels if labels else None
    return Validation(int(examples), loss / examples if examples else None, accuracy)
