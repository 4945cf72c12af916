"""Tests the differences that a study has planned, corrected for their own number alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from wardround.analysis.comparison.multiplicity import ROUNDING, holm
from wardround.analysis.comparison.plan import Method, overrides_of, tidy, without_point
from wardround.analysis.comparison.signs import metric_signs
from wardround.errors import InputError, suggest
from wardround.report.accuracy import plain_name
from wardround.scoring.inference import CONFIDENCE, Sample, infer
from wardround.scoring.power import p_within, shortfall, splits_needed
from wardround.study import Study
from wardround.study.compare_keys import Contrast

COLUMNS = ["contrast", "target", "metric", "value", "against", "difference", "ci_low", "ci_high"]
COLUMNS += ["margin", "p", "p_holm", "p_within", "p_within_holm", "verdict"]
COLUMNS += ["splits_needed", "times_the_patients"]
Tested = Mapping[str, Mapping[Any, int]]


def require_testable(study: Study, methods: Sequence[Method]) -> None:
    """Refuses, before any run, a contrast that names what the study could never have."""
    signs, names = metric_signs(study, study.outcome.metrics.tested), [x.name for x in methods]
    for name, contrast in study.compare.contrasts.items():
        try:
            for method in map(tidy, (*contrast.of, *contrast.against)):
                overrides_of(plain := without_point(method), study.arms)
                if plain != method and _members([plain], methods) and method not in names:
                    raise InputError(f"the curve has no '{method}'. {suggest(method, names)}")
            for target in {*contrast.targets} - {*study.data.targets}:
                raise InputError(f"'{target}' is no target. {suggest(target, study.data.targets)}")
            if (metric := contrast.metric) and not {metric, plain_name(metric)} & signs.keys():
                raise InputError(f"'{metric}' cannot be tested. {suggest(metric, signs)}")
        except InputError as error:
            raise InputError(f"Contrast '{name}': {error}") from None


def contrast_table(
    study: Study,
    methods: Sequence[Method],
    samples: Mapping[Any, Sample],
    overlap: float | None,
    examples: Tested,
) -> pd.DataFrame:
    """A row for each contrast and target. Those that cannot be tested still count in the family."""
    signs, targets = metric_signs(study, study.outcome.metrics.tested), {k[1]: 0 for k in samples}
    planned = [
        (name, target, contrast.metric or study.outcome.metrics.headline, contrast)
        for name, contrast in study.compare.contrasts.items()
        for target in contrast.targets or targets
    ]
    rows, level = [], (1 - CONFIDENCE) / max(len(planned), 1)
    for name, target, metric, contrast in planned:
        sides = [_members(x, methods) for x in (contrast.of, contrast.against)]
        both = [*sides[0], *sides[1]]
        if not all(sides):
            found: dict[str, Any] = {"verdict": "not run"}
        elif any((x, target, metric) not in samples for x in both):
            found = {"verdict": "not measured"}
        elif len({examples[x][target] for x in both}) > 1:
            found = {"verdict": "scored on other examples"}
        else:
            a, b = (Sample.mean_of([samples[x, target, metric] for x in own]) for own in sides)
            found = _tested(a, b, contrast, overlap, level)
        rows.append({"contrast": name, "target": target, "metric": metric} | found)
    table = pd.DataFrame(rows, columns=COLUMNS)
    return _with_verdicts(table, signs) if rows else table


def _members(names: Sequence[str], methods: Sequence[Method]) -> list[str]:
    """The methods that the names stand for; none if one of the names stands for none."""
    found = [
        [x.name for x in methods if name in (x.name, x.point and x.point[0])]
        for name in map(tidy, names)
    ]
    return [name for own in found for name in own] if all(found) else []


def _tested(
    ours: Sample, theirs: Sample, contrast: Contrast, overlap: float | None, level: float
) -> dict[str, Any]:
    apart, against = ours - theirs, float(theirs.values.mean())
    # A figure without patients' shares, on a given split, has only the seeds to vary over.
    seeds_only = overlap is None and apart.shares is None
    overlap = 0.0 if seeds_only else overlap
    found, margin = infer(apart, overlap), contrast.margin_at(against)
    return {
        "value": ours.values.mean(),
        "against": against,
        "difference": found.mean,
        "ci_low": found.low,
        "ci_high": found.high,
        "margin": margin or np.nan,
        "p": found.p if abs(found.mean) > ROUNDING * abs(against) else 1.0,
        "p_within": p_within(apart, overlap, margin) if margin else np.nan,
        "verdict": "undecided",
        "splits_needed": splits_needed(apart, overlap, margin or 0, level),
        "times_the_patients": np.nan
        if seeds_only
        else shortfall(apart, overlap, margin or 0, level),
    }


def _with_verdicts(table: pd.DataFrame, signs: Mapping[str, int]) -> pd.DataFrame:
    for p in "p", "p_within":
        table[f"{p}_holm"] = table[p].mask(table[p].notna(), holm(table[p].to_numpy(float)))
    sign = table["metric"].map(lambda x: signs.get(x) or signs[plain_name(x)])
    apart, close = (table[p] < 1 - CONFIDENCE for p in ("p_holm", "p_within_holm"))
    cases = [close, apart & (sign * table["difference"] > 0), apart]
    table["verdict"] = np.select(cases, ["equivalent", "better", "worse"], table["verdict"])
    table.loc[apart | close, ["splits_needed", "times_the_patients"]] = np.nan
    return table
