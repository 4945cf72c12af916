"""A linear mixed model, from statsmodels."""

import warnings
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from wardround.errors import InputError, explained
from wardround.references import Baseline, Fitted, Rows

MOST_COVARIATES = 300


@dataclass(frozen=True)
class MixedEffects(Baseline):
    """A random intercept and slope per patient, for scores. Needs pooled data.

    The fixed effects are the features, the time since the first visit and its logarithm. A
    forecast adds the best linear unbiased prediction of the patient's own intercept and slope,
    from their earlier visits alone.
    """

    problems: ClassVar = ("regression",)

    def fit(self, rows: Rows, seed: int) -> Fitted:
        from scipy.linalg import qr
        from statsmodels.regression.mixed_linear_model import MixedLM

        gaps = np.diff(rows.times)[:, 0]
        unit = float(np.median(gaps)) or 1.0
        x, z, y, series, _ = _visits(rows, unit)
        if x.shape[1] > MOST_COVARIATES:
            raise InputError(f"'mixed-effects' takes up to {MOST_COVARIATES} inputs. Use 'lasso'.")
        seen = ~np.isnan(y)
        x, z, y, series = x[seen], z[seen], y[seen], series[seen]
        r, pivots = qr(x, mode="r", pivoting=True)
        kept = pivots[: (abs(np.diag(r)) > 1e-5 * abs(r[0, 0])).sum()]
        beta, covariance = np.zeros(x.shape[1]), np.zeros((z.shape[1],) * 2)
        failing = explained("'mixed-effects' cannot be fit here", "Use 'ridge'.", ValueError)
        with failing, warnings.catch_warnings(action="ignore"):
            found = MixedLM(y, x[:, kept], series, z).fit(method=["bfgs", "powell"])
        beta[kept], covariance = found.fe_params, np.asarray(found.cov_re) / (found.scale or np.inf)

        def predict(asked: Rows) -> np.ndarray:
            x, z, y, series, examples = _visits(asked, unit)
            forecast = x @ beta
            if gaps.any():
                forecast += _own_part(z, y - forecast, series, covariance)
            return np.asarray(forecast[examples] - asked.start)

        return Fitted(predict, {"fixed": beta, "covariance": covariance})


def _visits(rows: Rows, unit: float) -> tuple[np.ndarray, ...]:
    """Orders each series' visits: the one that its first example starts from, then its examples.

    Returns fixed and random regressors, scores, series, and each example's position.
    """
    features = rows.inputs[:, np.isin(rows.roles, ("number", "level", "absence"))]
    order = np.lexsort((rows.times[:, 1], rows.series))
    firsts = order[np.diff(rows.series[order], prepend=-1) != 0]
    entry = np.zeros(rows.series.max(initial=0) + 1)
    entry[rows.series[firsts]] = rows.times[firsts, 0]
    forecasts = bool(np.diff(rows.times).any()) or "last" in rows.roles
    firsts = firsts if forecasts else firsts[:0]
    source = np.concatenate([firsts, np.arange(len(rows.truth))])
    time = np.append(np.zeros(len(firsts)), rows.times[:, 1] - entry[rows.series]) / unit
    y = np.append((rows.start + rows.naive)[firsts], rows.start + rows.truth)
    clocks = time * forecasts, np.log1p(time) * forecasts
    x = np.column_stack([np.ones(len(y)), features[source], *clocks])
    z = np.column_stack([np.ones(len(y)), time / 4])[:, : 1 + forecasts]
    order = np.lexsort((time, rows.series[source]))
    examples = np.argsort(order)[len(firsts) :]
    return x[order], z[order], y[order], rows.series[source][order], examples


def _own_part(
    z: np.ndarray, residual: np.ndarray, series: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Predicts each patient's random effect from their earlier visits.

    It is z' (G Z'Z + I)^-1 G Z'r, with Z and r from earlier visits, and G over the noise.
    """
    seen, starts = z * ~np.isnan(residual)[:, None], np.searchsorted(series, series)

    def earlier(terms: np.ndarray) -> np.ndarray:
        sums = terms.cumsum(0) - terms
        return np.asarray(sums - sums[starts])

    gram = earlier(seen[:, :, None] * seen[:, None])
    moment = earlier(seen * np.nan_to_num(residual)[:, None])[..., None]
    effects = np.linalg.solve(covariance @ gram + np.eye(len(covariance)), covariance @ moment)
    return np.asarray((z * effects[..., 0]).sum(1))
