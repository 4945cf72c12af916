"""Confidence intervals and paired tests over splits that overlap and patients who return.

Two variances are estimated, and the more cautious result stands:

- Between splits, with Nadeau and Bengio's correction for their shared patients. It sees the
  luck of training, but needs several splits that differ.
- Between patients, each counted once over all the splits that test them. With a fixed test set
  the spread between seeds is added to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from wardround.examples.arrays import Floats
from wardround.scoring.influence import Estimate

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Sample:
    """A metric on each split, and each patient's share in the error of their mean."""

    values: pd.Series
    shares: pd.Series | None = None

    @classmethod
    def of(
        cls, values: pd.Series, people: Sequence[np.ndarray], shares: Sequence[Floats]
    ) -> "Sample":
        """Builds a sample from each split's metric and its examples' shares, summed by patient."""
        keys, patient = np.unique(np.concatenate(people), return_inverse=True)
        summed = np.bincount(patient, np.concatenate(shares)) / len(shares)
        return cls(values, pd.Series(summed, keys))

    @classmethod
    def mean_of(cls, samples: Sequence["Sample"]) -> "Sample":
        """The mean of several methods on the same splits."""
        values = pd.concat([x.values for x in samples], axis=1).mean(axis=1, skipna=False)
        shares = [x.shares for x in samples if x.shares is not None]
        if len(shares) < len(samples):
            return cls(values.dropna())
        return cls(values.dropna(), pd.concat(shares, axis=1).sum(axis=1) / len(shares))

    def __sub__(self, other: "Sample") -> "Sample":
        values = (self.values - other.values).dropna()
        if self.shares is None or other.shares is None:
            return Sample(values)
        return Sample(values, self.shares.sub(other.shares, fill_value=0))


@dataclass(frozen=True)
class Inference:
    mean: float
    low: float
    high: float
    p: float
    """Two-sided, against a true mean of zero."""


def infer(sample: Sample, overlap: float | None) -> Inference:
    """Returns a sample's mean, confidence interval and p-value.

    `overlap` is test patients over training patients, or None if all splits are the same.
    """
    mean, (errors, freedoms) = float(sample.values.mean()), standard_errors(sample, overlap)
    if not len(errors):
        return Inference(mean, np.nan, np.nan, np.nan)
    half = float((stdtrit(freedoms, (1 + CONFIDENCE) / 2) * errors).max())
    p = float((2 * stdtr(freedoms, -abs(mean) / errors)).max())
    return Inference(mean, mean - half, mean + half, p)


def standard_errors(
    sample: Sample, overlap: float | None, splits: int | None = None
) -> tuple[Floats, Floats]:
    """Each estimate of the mean's standard error, and its degrees of freedom.

    With `splits`, they are those to expect of that many.
    """
    values, options = sample.values.to_numpy(), list[tuple[float, float]]()
    had, splits = max(len(values), 1), splits or max(len(values), 1)
    between = float(values.var(ddof=1)) if had > 1 else 0.0
    if had > 1 and overlap is not None:
        options.append(((1 / splits + overlap) * between, splits - 1))
    if sample.shares is not None and (patients := len(sample.shares)) > 1:
        within = float((sample.shares**2).sum()) * patients / (patients - 1)
        if overlap is not None:  # More splits test all patients more nearly equally often.
            within *= (1 / splits + overlap) / (1 / had + overlap)
        seeds = between / splits if overlap is None else 0.0
        spread = within**2 / (patients - 1) + seeds**2 / max(splits - 1, 1)  # Satterthwaite
        options.append((within + seeds, (within + seeds) ** 2 / spread if spread else 1))
    variances, freedoms = np.reshape(options, (-1, 2)).T
    return np.maximum(np.sqrt(variances), 1e-100), freedoms


def interval(
    estimate: Estimate, people: np.ndarray, limits: tuple[float, float], proportion: bool = False
) -> tuple[float, float]:
    """One model's confidence interval for a metric, from its test examples and their patients.

    It leans away from the metric's `limits`, as the errors do. Between two limits it is Wilson's,
    for the number of independent examples that would be as precise. A `proportion` of 0 or 1 shows
    no spread, so there each patient counts once.
    """
    (value, shares), (least, most) = estimate, limits
    sample = Sample.of(pd.Series([value]), [people], [shares])
    half = infer(sample, None).high - value
    if proportion and value in limits and (patients := len(np.unique(people))) > 1:
        return _wilson(value, stdtrit(patients - 1, (1 + CONFIDENCE) / 2) ** 2 / patients)
    if not (half > 1e-12 * abs(value) and least < value < most):
        return np.nan, np.nan
    if np.isfinite(span := most - least):
        share = (value - least) / span
        low, high = _wilson(share, (half / span) ** 2 / (share * (1 - share)))
        return least + span * low, least + span * high
    if least == 0:
        return value * float(np.exp(-half / value)), value * float(np.exp(half / value))
    return value - half, value + half


def _wilson(share: float, doubt: float) -> tuple[float, float]:
    """Wilson's interval, where `doubt` is the squared critical value over the sample's size."""
    middle, half = share + doubt / 2, (doubt * share * (1 - share) + doubt**2 / 4) ** 0.5
    return max((middle - half) / (1 + doubt), 0.0), min((middle + half) / (1 + doubt), 1.0)
