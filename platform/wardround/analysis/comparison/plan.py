"""Turns a study's methods, seeds and grids into the studies of single runs."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from wardround import plugins, runs, seeds
from wardround.errors import InputError, suggest
from wardround.study import Study, load_study
from wardround.study.overrides import flatten

RATES = ("auto", 0.003, 0.01, 0.03, 0.1)
MOST_RUNS = 100_000
SETS_THE_TEST = ("seed", "split", "data", "task")
ONLY_INPUTS = ("data.features", "task.history", "task.from_last_value", "task.trajectories")

LATER_KEYS = [("data", "follow_up"), ("data", "censored"), ("task", "trajectories")]
LATER_KEYS += [("task", "reaches"), ("task", "falls_to")]
LATER_OPTIONS = {"lwf": "joint"}


@dataclass(frozen=True)
class Job:
    """One run."""

    method: str
    study: Study
    folder: Path
    """Within the comparison's."""
    options: Mapping[str, Any]
    """The point of the grid."""
    trial: bool = False


@dataclass(frozen=True)
class Method:
    name: str
    study: Study
    candidates: list[dict[str, Any]]
    """Settings of which validation patients choose one; a single empty one if there is no grid."""
    point: tuple[str, float] | None = None
    """On a curve: the method's own name, and where on the curve this is."""

    @property
    def digest(self) -> str:
        """A hash of the method's settings, less the validation share, which tuning may change."""
        keys = runs.settled(self.study)
        keys["split"].pop("validation")
        for section, key in LATER_KEYS:  # So that a comparison of format 1 keeps its digests.
            if not keys[section][key]:
                del keys[section][key]
        for own in keys["strategies"]:
            if own["name"] in LATER_OPTIONS and not own[option := LATER_OPTIONS[own["name"]]]:
                del own[option]
        return f"{seeds.key(json.dumps([keys, self.candidates], sort_keys=True, default=str)):016x}"

    def validated(self) -> "Method":
        """The method with the usual share of validation patients."""
        return replace(self, study=_changed(self.study, {"split.validation": 0.1}, self.name))

    def jobs(self, seed: int) -> list[Job]:
        if len(self.candidates) == 1:
            return [self.job(seed, self.candidates[0])]
        return [
            Job(self.name, self.at(seed, options), self._trial_folder(seed, options), options, True)
            for options in self.candidates
        ]

    def job(self, seed: int, options: Mapping[str, Any]) -> Job:
        """The run that stands for this method on this seed."""
        folder = Path(slug(self.name), f"seed-{seed}")
        return Job(self.name, self.at(seed, options), folder, options)

    def without(self, site: str, seed: int, options: Mapping[str, Any]) -> Job:
        study = self.at(seed, {**options, "split.hold_out": site})
        return Job(self.name, study, Path(slug(self.name), f"without-{slug(site)}"), options)

    def at(self, seed: int, options: Mapping[str, Any]) -> Study:
        return _changed(self.study, {"seed": seed, **options}, self.name)

    def _trial_folder(self, seed: int, options: Mapping[str, Any]) -> Path:
        point = f"{seeds.key(sorted(options.items())):016x}"[:10]
        return Path(slug(self.name), "trials", f"seed-{seed}-{point}")


def plan_methods(study: Study) -> list[Method]:
    """Lists the methods to compare, validating each and every grid point before anything runs."""
    compare = study.compare
    names = [*map(tidy, compare.methods)]
    if not names or not all(names) or len(set(map(str.casefold, names))) < len(names):
        raise InputError("Name each method once, as in: --methods default,dmopwc,fine-tune,ridge")
    base = load_study(study, {"engine.name": "local", "arms": {}, "compare": {}})
    shared, used, methods = flatten(compare.grid), set[str](), []
    for plain, point in itertools.product(names, _points(flatten(compare.curve))):
        overrides = overrides_of(plain, study.arms) | point
        place = next(((plain, value) for value in point.values()), None)
        name = f"{plain} at {place[1]:g}" if place else plain
        own = flatten(overrides.pop("grid", {}))
        chosen = _changed(base, overrides, name)
        grid = {key: values for key, values in shared.items() if _applies(key, chosen)} | own
        used |= grid.keys()
        if compare.budget and not (shared or own):
            grid = _usual_grid(chosen)
        methods.append(Method(name, chosen, _candidates(grid, compare.budget, study.seed), place))
        for options in methods[-1].candidates:
            methods[-1].at(study.seed, options)
    if unused := shared.keys() - used:
        raise InputError(f"compare.grid: no method has '{min(unused)}'.")
    if sum(len(method.candidates) for method in methods) * compare.seeds > MOST_RUNS:
        raise InputError(f"That is over {MOST_RUNS:,} runs. Lower the seeds or compare.budget.")
    if any(len(m.candidates) > 1 for m in methods) and study.split.validation is None:
        return [method.validated() for method in methods]
    return methods


def _points(curve: Mapping[str, Any]) -> list[dict[str, Any]]:
    for key, values in curve.items():
        numbers = isinstance(values, list) and all(isinstance(x, int | float) for x in values)
        if len(curve) > 1 or not numbers or len(set(values)) < 2 or key.startswith("seed"):
            raise InputError(
                'compare.curve should be one key with numbers, as in "labels.items" = [8, 16].'
            )
        return [{key: value} for value in sorted(set(values))]
    return [{}]


def tidy(name: object) -> str:
    """A method's name without spaces around its parts."""
    return "+".join(part.strip() for part in str(name).split("+"))


def without_point(name: str) -> str:
    """A method's name without its place on a curve."""
    return re.sub(r" at [-+.e\d]+$", "", tidy(name))


def slug(name: str) -> str:
    """Turns a name into a folder name, leaving it as it is where that is safe everywhere."""
    if re.fullmatch(r"[\w+][\w+-]{0,60}", name, re.ASCII):
        return name
    return f"{re.sub(r'[^A-Za-z0-9+]+', '-', name)[:40].strip('-')}-{seeds.key(name):016x}"[:-8]


def overrides_of(method: str, arms: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The dotted keys that make a study into this method."""
    if method in arms:
        return flatten(arms[method])
    overrides: dict[str, Any] = {}
    strategies = []
    for part in method.split("+"):
        if part in arms:
            overrides |= flatten(arms[part])
            strategies += overrides.pop("strategies", [])
        elif part in plugins.installed("strategies") or ":" in part:
            strategies.append(part)
        else:
            hint = suggest(part, [*arms, *plugins.installed("strategies")])
            raise InputError(f"'{part}' is not a strategy, a baseline or an arm. {hint}")
    only_arms = all(part in arms for part in method.split("+"))
    return overrides if only_arms and not strategies else {"strategies": strategies} | overrides


def _changed(study: Study, overrides: Mapping[str, Any], method: str) -> Study:
    try:
        return load_study(study, overrides)
    except InputError as error:
        raise InputError(f"Method '{method}': {str(error).removeprefix('The study: ')}") from None


def _applies(key: str, study: Study) -> bool:
    section, _, rest = key.partition(".")
    if section == "strategies":
        return rest.rpartition(".")[0] in [strategy.name for strategy in study.strategies]
    if section == "training" and study.solves:
        return False
    return section not in ("model", "training") or not study.arrangement().baseline


def _usual_grid(study: Study) -> dict[str, Any]:
    grid = {} if study.arrangement().baseline or study.solves else {"training.learning_rate": RATES}
    names = [strategy.name for strategy in study.strategies]
    for place, name in enumerate(names):
        key, search = place if "." in name else name, plugins.find("strategies", name).search
        grid |= {f"strategies.{key}.{option}": x for option, x in search.items()}
    return grid


def _candidates(grid: Mapping[str, Any], budget: int | None, seed: int) -> list[dict[str, Any]]:
    """The whole grid or, if that is over the budget, its first point and a random sample."""
    for key, values in grid.items():
        if key.startswith(SETS_THE_TEST) and key not in ONLY_INPUTS:
            raise InputError(
                f"A grid cannot vary '{key}': its trials would be scored on other examples."
            )
        if not isinstance(values, list | tuple) or not values:
            raise InputError(f"The grid's '{key}' should be a list of values, not {values!r}.")
    sizes = [len(values) for values in grid.values()]
    if math.prod(sizes) > (budget or MOST_RUNS):
        if not budget:
            raise InputError(f"The grid has over {MOST_RUNS:,} points. Set compare.budget.")
        random, points = seeds.generator(seed, "grid"), {(0,) * len(sizes): None}
        while len(points) < budget:
            points[tuple(random.integers(sizes).tolist())] = None
    else:
        points = dict.fromkeys(itertools.product(*map(range, sizes)))
    return [{key: grid[key][i] for key, i in zip(grid, point, strict=True)} for point in points]
