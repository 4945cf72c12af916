"""The tables of a comparison, from its finished runs."""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from wardround.analysis.comparison.contrasts import contrast_table
from wardround.analysis.comparison.curves import curve_tables
from wardround.analysis.comparison.held_out import internal, leading
from wardround.analysis.comparison.jobs import Finished
from wardround.analysis.comparison.multiplicity import ROUNDING, holm
from wardround.analysis.comparison.plan import Job, Method
from wardround.data.scenario import SUBGROUP, Scenario
from wardround.outcomes import ERRORS, KINDS
from wardround.report.accuracy import Accuracy, limits_of, plain_name
from wardround.report.comparison_page import INTERVAL
from wardround.scoring.inference import CONFIDENCE, Sample, infer
from wardround.scoring.reliability import in_groups
from wardround.study import Study

Runs = Sequence[tuple[Job, Finished]]
TESTED = {name for kind in KINDS.values() for name in kind.metrics.tested}


@dataclass(frozen=True)
class Analysis:
    tables: dict[str, pd.DataFrame]
    """By file name."""
    stages: pd.DataFrame
    """The headline metric on all test examples, after each stage."""
    reliability: pd.DataFrame
    """Mean forecast and outcome in tenths of the forecasts."""


def analyse(
    study: Study, scenario: Scenario, methods: Sequence[Method], runs: Runs, left_out: Runs
) -> Analysis:
    test, validation = study.split.test, study.split.validation or 0
    drawn = None if study.data.split else test / (1 - test - validation)
    overlap = drawn if study.split.hold_out is None else None
    whole, runs = _by_method(methods, runs), [(job, leading(job, run)) for job, run in runs]
    own = _by_method(methods, runs)
    metrics = pd.concat(run.metrics.assign(method=j.method, seed=j.study.seed) for j, run in runs)
    pooled = metrics[(metrics["site"] == "all") & (metrics["eval_stage"] == "all")]
    final = pooled[pooled["stage"] == pooled.groupby(["method", "seed"])["stage"].transform("max")]
    samples: dict[Any, Sample] = {
        key: Sample(rows.set_index("seed")["value"])
        for key, rows in final.groupby(["method", "target", "metric"], sort=False)
    }
    for method, its in own.items():
        samples |= {(method, *key): x for key, x in _samples(its, ["target"], risks=True).items()}
        if its[0][0].study.task.predict == "horizon":
            for (target, horizon, metric), x in _samples(its, ["target", "horizon"]).items():
                samples[method, target, f"{metric}_at_{horizon:g}"] = x
    order = {name: place for place, name in enumerate([*study.data.targets, *own])}
    samples = dict(sorted(samples.items(), key=lambda x: (order[x[0][0]], order.get(x[0][1], 0))))
    keys, examples = ["method", "target", "metric"], {k: _tested(x) for k, x in own.items()}
    tables = {
        "summary": _intervals(samples, keys, overlap, scenario.columns.reference),
        "internal": _internal(whole, drawn),
        "contrasts": contrast_table(study, methods, samples, overlap, examples),
        "differences": _differences(samples, overlap, examples),
        "sites": _by_group(whole, "site", overlap),
        "subgroups": _subgroups(own, overlap),
        "left_out": _left_out(left_out),
        "costs": _costs(methods, own),
        "features": _features(own),
        "tuning": _tuning(methods, own),
        "seeds": final[["method", "seed", "target", "metric", "value", "n"]],
    }
    tables |= curve_tables(methods, tables["seeds"])
    curve = pooled[pooled["metric"] == study.outcome.metrics.headline]
    stages = curve.groupby(["target", "method", "stage"], sort=False)["value"].mean().reset_index()
    return Analysis(tables, stages, _reliability(own))


def _by_method(methods: Sequence[Method], runs: Runs) -> dict[str, Runs]:
    return {m.name: [(job, run) for job, run in runs if job.method == m.name] for m in methods}


def _samples(
    runs: Runs, by: list[str], only: Sequence[str] = (), risks: bool = False
) -> dict[tuple[Any, ...], Sample]:
    """Builds a sample for each group of the predictions and each metric that has shares.

    `risks` adds the figures of a yes/no outcome.
    """
    found: dict[tuple[Any, ...], list[tuple[int, float, np.ndarray, np.ndarray]]] = {}
    for job, run in runs:
        for group, rows in run.predictions.groupby(by, observed=True, sort=False):
            people = rows["person"].to_numpy()
            accuracy = Accuracy(job.study, rows, run.labels)
            estimates = accuracy.estimates | (accuracy.risk_estimates if risks else {})
            for metric, (value, shares) in estimates.items():
                if np.isfinite(value) and (metric in only or not only):
                    own = found.setdefault((*group, metric), [])
                    own.append((job.study.seed, value, people, shares))
    return {
        key: Sample.of(pd.Series(values, seeds), people, shares)
        for key, each in found.items()
        for seeds, values, people, shares in [zip(*each, strict=True)]
    }


def _intervals(
    samples: Mapping[Any, Sample], keys: list[str], overlap: float | None, reference: str = ""
) -> pd.DataFrame:
    rows = []
    for key, sample in samples.items():
        found = infer(sample, overlap)
        metric = key[-1].removeprefix(f"{reference}_").removeprefix("pair_")
        low, high = np.clip([found.low, found.high], *limits_of(metric))
        rows.append((*key, found.mean, low, high, len(sample.values)))
    return pd.DataFrame(rows, columns=[*keys, *INTERVAL, "seeds"])


def _tested(runs: Runs) -> dict[Any, int]:
    """Hashes, per target, the examples that the runs were scored on."""
    rows = pd.concat(run.predictions[["target", "person", "start", "end"]] for _, run in runs)
    hashes = pd.util.hash_pandas_object(rows, index=False)
    return hashes.groupby(rows["target"].to_numpy()).sum().to_dict()


def _differences(
    samples: Mapping[Any, Sample], overlap: float | None, examples: Mapping[str, Mapping[Any, int]]
) -> pd.DataFrame:
    """Tests methods with the same test examples. Holm's family is a metric's pairs and targets."""
    rows = []
    tested = [(k, x) for k, x in samples.items() if plain_name(k[2]) in TESTED]
    for (ours, a), (theirs, b) in itertools.combinations(tested, 2):
        if ours[1:] == theirs[1:] and examples[ours[0]][ours[1]] == examples[theirs[0]][ours[1]]:
            found = infer(a - b, overlap)
            p = found.p if abs(found.mean) > ROUNDING * abs(a.values.mean()) else 1.0
            rows.append((ours[0], theirs[0], *ours[1:], found.mean, found.low, found.high, p))
    names = ["method", "other", "target", "metric", "difference", "ci_low", "ci_high", "p"]
    table = pd.DataFrame(rows, columns=names)
    table["p_holm"] = table.groupby("metric")["p"].transform(lambda p: holm(p.to_numpy()))
    better = (table["difference"] < 0) == table["metric"].str.startswith(ERRORS)
    verdict = np.where(better, "better", "worse")
    return table.assign(verdict=np.where(table["p_holm"] < 1 - CONFIDENCE, verdict, "undecided"))


def _by_group(own: Mapping[str, Runs], column: str, overlap: float | None) -> pd.DataFrame:
    samples = {
        (method, *key): sample
        for method, runs in own.items()
        if column in runs[0][1].predictions
        for key, sample in _samples(runs, [column, "target"], _leading(runs)).items()
    }
    table = _intervals(samples, ["method", column, "target", "metric"], overlap)
    return table.assign(patients=[len(s.shares) for s in samples.values() if s.shares is not None])


def _internal(whole: Mapping[str, Runs], overlap: float | None) -> pd.DataFrame:
    """The summary of the test patients at the sites that were not held out."""
    samples = {
        (method, *key): sample
        for method, runs in whole.items()
        for key, sample in _samples([(j, internal(j, run)) for j, run in runs], ["target"]).items()
    }
    return _intervals(samples, ["method", "target", "metric"], overlap)


def _leading(runs: Runs) -> list[str]:
    metrics = runs[0][0].study.outcome.metrics
    return [*metrics.leading, metrics.tuned]


def _subgroups(own: Mapping[str, Runs], overlap: float | None) -> pd.DataFrame:
    names = (str(name) for runs in own.values() for name in runs[0][1].predictions)
    tables = {
        name.removeprefix(SUBGROUP): _by_group(own, name, overlap).rename(columns={name: "group"})
        for name in dict.fromkeys(names)
        if name.startswith(SUBGROUP)
    }
    return pd.concat(tables, names=["column"]).reset_index(0) if tables else pd.DataFrame()


def _left_out(runs: Runs) -> pd.DataFrame:
    samples: dict[Any, Sample] = {}
    for job, run in runs:
        site = job.study.split.hold_out
        found = _samples([(job, run)], ["site", "target"], _leading(runs))
        samples |= {(job.method, *key): sample for key, sample in found.items() if key[0] == site}
    return _intervals(samples, ["method", "site", "target", "metric"], None).drop(columns="seeds")


def _costs(methods: Sequence[Method], own: Mapping[str, Runs]) -> pd.DataFrame:
    def row(method: Method) -> dict[str, Any]:
        runs, arrangement = [run for _, run in own[method.name]], method.study.arrangement()
        pooled = arrangement.needs == "pooled data"
        return {
            "method": method.name,
            "needs": arrangement.needs,
            "trials": len(method.candidates),
            "seconds": np.median([run.seconds for run in runs]),
            "bytes": np.nan if pooled else np.mean([run.traffic for run in runs]),
            "inputs_used": np.mean([run.survivors for run in runs]) or np.nan,
        } | {name: np.mean([run.model.get(name, np.nan) for run in runs]) for name in runs[0].model}

    return pd.DataFrame(map(row, methods))


def _features(own: Mapping[str, Runs]) -> pd.DataFrame:
    """Each input's mean effect, and in how many seeds it is among those that survive."""
    tables = {}
    for method, runs in own.items():
        effects = pd.concat(run.features for _, run in runs).groupby("input")["effect"]
        table = pd.DataFrame({"effect": effects.sum() / len(runs), "seeds": effects.size()})
        tables[method] = table.sort_values("effect", ascending=False, kind="stable")
    return pd.concat(tables, names=["method", "input"]).reset_index()


def _tuning(methods: Sequence[Method], own: Mapping[str, Runs]) -> pd.DataFrame:
    jobs = (job for x in methods if len(x.candidates) > 1 for job, _ in own[x.name])
    rows = [(job.method, job.study.seed, json.dumps(job.options, default=str)) for job in jobs]
    return pd.DataFrame(rows, columns=["method", "seed", "chosen"])


def _reliability(own: Mapping[str, Runs]) -> pd.DataFrame:
    def points() -> Iterator[tuple[Any, ...]]:
        for method, runs in own.items():
            for target, rows in pd.concat(r.predictions for _, r in runs).groupby("target"):
                pairs = runs[0][0].study.outcome.reliability(rows)
                means = pd.DataFrame(pairs).groupby(in_groups(pairs[:, 0], 10)).mean().to_numpy()
                yield from ((target, method, *mean) for mean in means)

    return pd.DataFrame(points(), columns=["target", "method", "forecast", "outcome"])
