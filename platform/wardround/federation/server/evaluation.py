"""Has the sites validate, calibrate and score the model as it stands."""

import functools

import torch
from torch import Tensor

from wardround.examples.arrays import Integers
from wardround.federation.messages import Calibrate, Order, Score, SumErrors, SumHeads, Validate
from wardround.federation.server.federation import Federation
from wardround.outcomes import Outcome
from wardround.scoring import intervals, thresholds
from wardround.strategy import Store, Validation

EARLIER = "earlier_"
"""In an update, begins the names of the last model's half-widths and thresholds."""


def remember_calibration(calibration: Store) -> None:
    """Keeps the calibration before an update, whose own rows may be too few for a new one."""
    for name in calibration.keys() & {"half_widths", "thresholds"}:
        calibration[EARLIER + name] = calibration[name].clone()


def score_stage(federation: Federation, outcome: Outcome) -> None:
    """Calibrates the forecasts, and then measures every stage's examples."""
    state, everyone = federation.state, range(len(federation.nodes))
    if outcome.columns.compared:
        _fit_thresholds(federation, outcome)
        sums = {site: reply.sums for site, reply in federation.ask(Order())}
        state.ordered.append((state.stage, [sums.get(site, [[0, 0]] * 2) for site in everyone]))
    if outcome.intervals:
        _fit_intervals(federation)
    found = dict(federation.ask(Score(state.intervals)))
    tallies = {site: {k: x.numpy() for k, x in own.tensors.items()} for site, own in found.items()}
    state.scores[state.stage] = outcome.measure(
        [tallies.get(site) or outcome.blank_like(tallies[min(found)]) for site in everyone],
        [found.get(site, found[min(found)]).labels for site in everyone],
    )


def _fit_intervals(federation: Federation) -> None:
    state, units = federation.state, torch.from_numpy(federation.state.encoding.units)
    given = state.intervals | {"half_widths": units}

    @functools.cache
    def histogram(split: str) -> Integers:
        return federation.total(Calibrate(split, given)).histogram.numpy()

    widths = torch.from_numpy(intervals.calibrate(histogram)) * units
    if (earlier := state.intervals.pop(EARLIER + "half_widths", None)) is not None:
        scarce = torch.from_numpy(histogram("validation").sum(1) < intervals.ENOUGH)
        widths = torch.where(scarce, torch.fmax(widths, earlier), widths)
    state.intervals["half_widths"] = widths


def _fit_thresholds(federation: Federation, outcome: Outcome) -> None:
    sums = federation.total(SumHeads("validation"))
    if sums.gram[0, 0] < thresholds.FEWEST:
        sums += federation.total(SumHeads("train"))
    counts = sums.counts.numpy() if outcome.labelled else None
    fitted = torch.from_numpy(thresholds.fit_thresholds(sums.gram.numpy(), counts))
    earlier = federation.state.intervals.pop(EARLIER + "thresholds", fitted)
    scarce = sums.gram[0, 0] < thresholds.FEWEST and earlier.shape == fitted.shape
    federation.state.intervals["thresholds"] = earlier if scarce else fitted


def error_sums(federation: Federation, outcome: Outcome) -> Tensor | None:
    """Adds the stage's training errors to those on which the intervals' spread is modelled."""
    state = federation.state
    if not outcome.intervals or outcome.columns.compared:
        return None
    new = federation.total(SumErrors(), state.trainers()).errors
    state.intervals["errors"] = new + state.intervals.get("errors", 0)
    return state.intervals["errors"]


def validate(federation: Federation) -> Validation:
    loss, examples, hits, labels = federation.total(Validate()).sums.tolist()
    accuracy = hits / labels if labels else None
    return Validation(int(examples), loss / examples if examples else None, accuracy)
