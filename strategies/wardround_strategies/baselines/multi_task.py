"""Linear models with a task for each stage, which share their choice of inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Ge, Gt

from wardround.references import Baseline, Fitted, Rows
from wardround_strategies.baselines.fitting import nearest_task, patient_folds

PATH = np.geomspace(1, 0.01, 13)
"""Penalties to try, as shares of the one that drops every input."""
Alpha = Annotated[
    Annotated[float, Gt(0)] | None,
    "The weight of the l2,1 norm. Default: chosen on a fifth of the training patients.",
]


@dataclass(frozen=True)
class L21(Baseline):
    """Multi-task least squares with the l2,1 norm over stages, for scores. Needs pooled data."""

    problems: ClassVar = ("regression",)
    search: ClassVar = {"alpha": (None, 1e-3, 3e-3, 0.01, 0.03, 0.1)}

    alpha: Alpha = None

    def ratios(self) -> tuple[float, float]:
        """The weights of the l1 norm and of the fused one, as multiples of alpha."""
        return 0.0, 0.0

    def fit(self, rows: Rows, seed: int) -> Fitted:
        stages = np.unique(rows.stage)
        whole = Problem(rows, stages, np.arange(len(rows.truth)))
        alpha, weights = self.alpha or whole.largest() * 0.1, None
        for fit, held in [] if self.alpha else patient_folds(rows, seed, 5)[:1]:
            part, asked, errors, start = Problem(rows, stages, fit), rows[held], list[float](), None
            for candidate in PATH * whole.largest():
                start = part.solve(candidate, self.ratios(), start)
                errors.append(np.mean((part.predict(start, asked) - asked.truth) ** 2))
                if errors[-1] == min(errors):
                    alpha, weights = candidate, start
                elif len(errors) - np.argmin(errors) > 2:
                    break
            del part
        found = whole.solve(alpha, self.ratios(), weights)
        bias = whole.bias(found)
        return Fitted(partial(_forecast, found, bias, stages), {"weight": found, "bias": bias})


@dataclass(frozen=True)
class CFSGL(L21):
    """The convex fused sparse group lasso (Zhou et al., 2012), for scores. Needs pooled data."""

    l1: Annotated[float, Ge(0), "The weight of the l1 norm, as a multiple of alpha."] = 0.1
    fused: Annotated[float, Ge(0), "Of the differences between stages, likewise."] = 1.0

    def ratios(self) -> tuple[float, float]:
        return self.l1, self.fused


class Problem:
    """Half the mean squared error of `weights[tasks, inputs]`, with a free bias for each task."""

    def __init__(self, rows: Rows, stages: np.ndarray, which: np.ndarray) -> None:
        self.stages, self.count = stages, len(which)
        tasks = [which[rows.stage[which] == stage] for stage in stages]
        self.x = [rows.inputs[t] for t in tasks]
        self.y = [rows.truth[t].astype(np.float32) for t in tasks]
        self.x_means, self.y_means = (
            np.array([a.sum(0) / max(len(a), 1) for a in parts]) for parts in (self.x, self.y)
        )
        for task in range(len(tasks)):
            self.x[task] -= self.x_means[task]
            self.y[task] -= self.y_means[task]
        grams = (x @ x.T if len(x) < x.shape[1] else x.T @ x for x in self.x)
        self.step = self.count / max(max(np.linalg.eigvalsh(g).max(initial=0) for g in grams), 1e-9)

    def gradient(self, weights: np.ndarray) -> np.ndarray:
        parts = zip(self.x, self.y, weights, strict=True)
        return np.array([(x @ w - y) @ x / self.count for x, y, w in parts])

    def largest(self) -> float:
        slopes = self.gradient(np.zeros_like(self.x_means))
        return float(np.linalg.norm(slopes, axis=0).max(initial=1e-9))

    def solve(
        self,
        alpha: float,
        ratios: Sequence[float],
        start: np.ndarray | None,
        tolerance: float = 1e-3,
    ) -> np.ndarray:
        """Minimises by FISTA with restarts, taking the three norms' proximal steps in turn."""
        group, l1, fused = (float(self.step * alpha * ratio) for ratio in (1, *ratios))
        weights = ahead = np.zeros_like(self.x_means) if start is None else start
        dual, age = np.zeros_like(weights[1:]), 0
        for _ in range(2000):
            point = ahead - float(self.step) * self.gradient(ahead)
            point = _fuse(point, fused, dual) if fused else point
            point -= point.clip(-l1, l1)
            point *= 1 - group / np.linalg.norm(point, axis=0).clip(min=group)
            move = point - weights
            if abs(point - ahead).max(initial=0) <= tolerance * group:
                return np.asarray(point)
            age = 0 if np.vdot(ahead - point, move) > 0 else age + 1
            weights, ahead = point, point + age / (age + 3) * move
        return weights

    def bias(self, weights: np.ndarray) -> np.ndarray:
        return np.asarray(self.y_means - (self.x_means * weights).sum(1))

    def predict(self, weights: np.ndarray, rows: Rows) -> np.ndarray:
        return _forecast(weights, self.bias(weights), self.stages, rows)


def _forecast(weights: np.ndarray, bias: np.ndarray, stages: np.ndarray, rows: Rows) -> np.ndarray:
    task = nearest_task(rows.stage, stages)
    return np.asarray((rows.inputs @ weights.T + bias)[np.arange(len(task)), task], np.float64)


def _fuse(point: np.ndarray, size: float, dual: np.ndarray) -> np.ndarray:
    """Takes total variation's proximal step over tasks, by coordinate ascent on a kept dual."""
    fused = point + np.diff(dual, axis=0, prepend=np.float32(0), append=np.float32(0))
    for link in [*range(len(dual))] * 3:
        change = (dual[link] + (fused[link + 1] - fused[link]) / 2).clip(-size, size) - dual[link]
        dual[link] += change
        fused[link] += change
        fused[link + 1] -= change
    return np.asarray(fused)
