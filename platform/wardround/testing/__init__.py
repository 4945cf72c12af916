"""Tests a strategy on the cases that commonly break strategies."""

import itertools
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from wardround import plugins
from wardround.data.scenario import Scenario
from wardround.data.source import build_scenario
from wardround.errors import DivergedError, HookError, InputError
from wardround.models import Model, Shape
from wardround.runs.folder import RunFolder
from wardround.runs.results.forecasts import Forecasts
from wardround.runs.simulation import trained
from wardround.scoring.tallies import Scores
from wardround.strategy import Strategy
from wardround.strategy.reflection import only_read
from wardround.study import Study, load_study

BLOWN_UP = 5
"""An error this many times the last-value forecast's."""


class StrategyError(AssertionError):
    """The faults that `check_strategy` found in a strategy."""


@dataclass(frozen=True)
class Normalised(Model):
    """A small network with torch's own BatchNorm, counter included."""

    def build(self, shape: Shape) -> nn.Module:
        first, last = nn.Linear(shape.inputs, 8), nn.Linear(8, shape.outputs)
        return nn.Sequential(first, nn.BatchNorm1d(8), nn.Tanh(), last)


NORMALISED = {"model.name": "wardround.testing:Normalised"}
LABELS = {"data.targets": ["state"], "data.kind": "class"}
GROWING = {"model.name": "progressive"} | LABELS
LONGER = {"model.name": "mlp", "training.rounds": 25, "training.learning_rate": 0.2}
LONGER |= {"data.site": "ward", "stream.stages": 2}
"""For a strategy that acts only late, among more sites, or once the model overfits."""
IDLE = (
    "it changes nothing, for every result is plain FedAvg's. Does each hook return its result, and "
    "does something read what it stores?"
)
NOT_REPEATED = "two equal runs differ. Draw from the hook's `random`; keep state in the stores."
NOT_RESUMED = "a resumed run differs. Keep all state in `shared`, `private` or `local`."
STORES = ("shared", "private", "local", "scratch")
_PLAIN: dict[str, list[np.ndarray]] = {}
CASES: dict[str, dict[str, Any]] = {
    "regression": {"model.name": "linear"},
    "BatchNorm": NORMALISED,
    "growth": GROWING,
    "an empty site": {"model.name": "linear", "data.site": "ward", "split.hold_out": "ward 5"},
}


def check_strategy(strategy: Strategy | type[Strategy] | str) -> dict[str, str]:
    """Tests a strategy, and raises `StrategyError` with what is wrong in each case that fails.

    The cases are regression, BatchNorm, growth (new inputs, labels and blocks, and compaction),
    sites without examples, resuming, repeating, and having any effect. A strategy may refuse some
    with `InputError`. The result is `ok`, or the refusal, for each.
    """
    chosen, found, faults = strategy() if isinstance(strategy, type) else strategy, {}, []
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in itertools.count())
        passed: list[tuple[Study, Scenario, list[np.ndarray]]] = []

        def first_run(keys: dict[str, Any]) -> None:
            try:
                scenario = build_scenario(study := _study(chosen, keys))
                passed.append((study, scenario, _run(scenario, next(folders))))
            except InputError as error:
                if keys["model.name"] != "linear" or type(error) is not InputError:
                    raise
                first_run(keys | {"model.name": "mlp"})  # It may need features that learn.

        def acts() -> None:
            if not all(_alike(first, _plain(study)) for study, _, first in passed):
                return
            longer = _study(chosen, LONGER)
            if _alike(_run(build_scenario(longer), next(folders)), _plain(longer)):
                raise StrategyError(IDLE)

        def again(stops: bool, fault: str) -> None:
            for _, scenario, first in passed[:3]:
                if not _alike(_run(scenario, next(folders), stops), first, 0):
                    raise StrategyError(fault)

        def attempt(name: str, work: Callable[..., None], *arguments: Any) -> None:
            try:
                work(*arguments)
                found[name] = "ok"
            except (StrategyError, DivergedError, HookError) as error:
                faults.append(f"{name}: {error}")
            except InputError as error:
                found[name] = f"refused: {error}"
            except Exception:
                faults.append(f"{name}: it raised an exception.\n{traceback.format_exc(-3)}")

        unwritten = (x for x in STORES if only_read(_class_of(chosen), Strategy, x))
        faults += [
            f"it looks things up in `{store}`, and never writes to it." for store in unwritten
        ]
        for name, keys in CASES.items():
            attempt(name, first_run, keys)
        if passed and not (faults or _class_of(chosen).is_fedavg):
            attempt("effect", acts)
        attempt("resume", again, True, NOT_RESUMED)
        if "resume" in found:  # A run that resumes to the same result has also repeated it.
            found["repeatability"] = found["resume"]
        else:
            attempt("repeatability", again, False, NOT_REPEATED)
    if not passed and not faults:
        faults = [f"{name}: {outcome}" for name, outcome in found.items() if outcome != "ok"]
    if faults:
        raise StrategyError("\n".join([f"{chosen!r} has faults.", *faults]))
    return found


def _study(strategy: Strategy | str, keys: dict[str, Any]) -> Study:
    data = {"table": _cohort(), "patient": "id", "site": "clinic", "time": "week"}
    data |= {"targets": ["score"], "features": ["age", "drug"]}
    training = {"rounds": 3, "local_steps": 3, "batch_size": 8}
    base = {"data": data, "training": training, "engine": {"checkpoint_seconds": 0}}
    own, grows = _class_of(strategy), keys is GROWING
    if getattr(own, "problems", None) == ("survival",):
        keys = keys | {"task": {"predict": "onset", "reaches": "ill" if grows else 26}}
    keys = keys | LABELS if own.needs_labels else keys
    alone = load_study(Study.model_validate(base), keys | {"strategies": [strategy]})
    if not grows or alone.arrangement().baseline or alone.judges:
        return alone
    pruning = {"name": "prune", "budget": 120, "steps": 0, "rounds": 1}
    return load_study(alone, {"strategies": [strategy, pruning]})


def _alike(ours: list[np.ndarray], theirs: list[np.ndarray], rounding: float = 1e-5) -> bool:
    """Whether two results agree. A hook that does nothing still changes the order of sums."""
    if [x.shape for x in ours] != [x.shape for x in theirs]:
        return False
    pairs = zip(ours, theirs, strict=True)
    return all(np.allclose(a, b, rounding, rounding, equal_nan=True) for a, b in pairs)


def _class_of(strategy: Strategy | str) -> type[Strategy]:
    return plugins.find("strategies", strategy) if isinstance(strategy, str) else type(strategy)


def _plain(study: Study) -> list[np.ndarray]:
    """The results of a study without its first strategy, which are the same for every check."""
    plain = study.changed(strategies=study.strategies[1:])
    if (key := plain.without_tables().model_dump_json()) not in _PLAIN:
        with tempfile.TemporaryDirectory() as scratch:
            _PLAIN[key] = _run(build_scenario(plain), Path(scratch, "run"))
    return _PLAIN[key]


class _Interrupted(BaseException):
    pass


def _run(scenario: Scenario, folder: Path, stops: bool = False) -> list[np.ndarray]:
    """Trains and checks a study. Returns forecasts, a zero for each logged number, and tensors."""
    calls = itertools.count(1)
    folder.mkdir()

    def progress(*_: object) -> None:
        if stops and next(calls) % 3 == 0:
            raise _Interrupted

    while True:
        try:
            run = trained(scenario, RunFolder(folder), progress)
            break
        except _Interrupted:
            pass
    state = run.state
    assert state.layout
    model = state.layout.split(state.weights) | state.buffers
    for fault in _faults(state.scores[scenario.stages], model):
        raise StrategyError(fault)
    forecasts = Forecasts.gather(scenario, state.encoding, run.kept).values
    return [forecasts, np.zeros(len(state.logged)), *(model[x].numpy() for x in sorted(model))]


def _faults(scores: Scores, model: dict[str, Any]) -> Iterator[str]:
    final = {name: float(values[-1, -1, -1, 0]) for name, values in scores.items()}
    for name, tensor in model.items():
        if not tensor.isfinite().all():
            yield f"'{name}' is not finite."
        if name.endswith("running_var") and (tensor < 0).any():
            yield f"the variance '{name}' is negative."
    if final.get("rmse", 0) > BLOWN_UP * final.get("last_value_rmse", 1):
        yield f"its RMSE is {final['rmse']:.3g}, against {final['last_value_rmse']:.3g}."


def _cohort() -> pd.DataFrame:
    """Makes a four-visit cohort. A drug and a state appear late; ward 4's patients leave early."""
    random, patient = np.random.default_rng(0), np.arange(120).repeat(4)
    week, age = np.tile([0, 2, 5, 9], 120), random.integers(50, 90, 120)[patient]
    score = random.normal(25, 3, 120)[patient] - week * age / 100 + random.normal(size=len(week))
    table = pd.DataFrame({"id": patient, "week": week, "age": age, "score": score})
    table = table.assign(
        clinic=patient % 3,
        ward=[f"ward {number % 5 + 1}" for number in patient],
        drug=np.where((week > 2) & (age > 70), "new", "old"),
        state=np.where((week > 5) & (score < 18), "critical", np.where(score < 23, "ill", "well")),
    )
    return table[(table["ward"] != "ward 4") | (week < 5)]
