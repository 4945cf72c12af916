"""Places a chart's marks and ticks. The template draws them as SVG, in about a millisecond."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from wardround.examples.arrays import Floats

Ticks = Sequence[tuple[float, str]]
LEFT, RIGHT, TOP, BOTTOM = 54, 16, 10, 40


@dataclass(frozen=True)
class Series:
    """Points joined by a line, which a NaN breaks; or dots, with or without a range."""

    label: str
    x: ArrayLike
    y: ArrayLike
    colour: int = 0
    style: Literal["line", "marked", "dashed", "dots"] = "line"
    low: ArrayLike | None = None
    high: ArrayLike | None = None


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    series: Sequence[Series]
    x_ticks: Ticks | None = None
    y_ticks: Ticks | None = None
    rules: ArrayLike = ()
    """Where vertical lines go."""
    sideways: bool = False
    """Whether ranges run across, with a name for each row."""
    patient: tuple[str, str] | None = None
    """Whose it is, and their site, by which `purge` finds it."""
    size: tuple[int, int] = (460, 240)

    def by_rows(self, names: Sequence[str], width: int) -> "Chart":
        """The chart turned sideways, with a row for each name."""
        ticks = [(-float(i), x if len(x) < 23 else f"{x[:21]}…") for i, x in enumerate(names)]
        return replace(self, y_ticks=ticks, sideways=True, size=(width, 60 + 24 * len(names)))

    def layout(self) -> dict[str, Any]:
        """Computes the positions of the chart's frame, ticks and marks, in pixels."""
        width, height = self.size
        ranges = [part for s in self.series for part in (s.low, s.high) if part is not None]
        xs, ys, left = [self.rules, *(s.x for s in self.series)], [s.y for s in self.series], LEFT
        if self.sideways:
            left = 14 + 7 * max(len(label) for _, label in self.y_ticks or ())
            ys.append([0.4, 0.6 - len(self.y_ticks or ())])
        (xs if self.sideways else ys).extend(ranges)
        across = _Axis(xs, self.x_ticks, left, width - RIGHT)
        up = _Axis(ys, self.y_ticks, height - BOTTOM, TOP, widen=True)
        return {
            "frame": (left, width - RIGHT, TOP, height - BOTTOM),
            "x_ticks": across.ticks(),
            "y_ticks": up.ticks(),
            "rules": across(self.rules),
            "marks": [(series, _path(series, across, up, self.sideways)) for series in self.series],
        }


class _Axis:
    def __init__(
        self,
        parts: Sequence[ArrayLike],
        ticks: Ticks | None,
        start: int,
        end: int,
        widen: bool = False,
    ) -> None:
        given = [[place for place, _ in ticks or ()]] * widen
        values = np.concatenate([np.asarray(part, float) for part in (*parts, *given, [])])
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0, 1)
        margin = (high - low) * 0.04 or abs(high) * 0.1 or 1
        self._domain, self._range = (low - margin, high + margin), (start, end)
        if ticks is None:
            whole = bool((values % 1 == 0).all()) and high - low >= 1
            count = max(abs(end - start) // 45, 3)
            locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=whole)
            ticks = [(x, f"{round(x, 12) + 0:,.6g}") for x in locator.tick_values(*self._domain)]
        self._ticks = [tick for tick in ticks if self._domain[0] <= tick[0] <= self._domain[1]]

    def __call__(self, values: ArrayLike) -> Floats:
        return np.asarray(np.interp(np.asarray(values, float), self._domain, self._range).round(1))

    def ticks(self) -> list[tuple[float, str]]:
        return [(float(self(place)), label) for place, label in self._ticks]


def _path(series: Series, across: _Axis, up: _Axis, sideways: bool) -> dict[str, str]:
    x, y = across(series.x), up(series.y)
    shown = np.isfinite(x + y)
    joined = np.append(False, shown[:-1]) if len(x) else shown
    points = zip(x[shown], y[shown], joined[shown], strict=True)
    line = "".join(f"{'ML'[int(j)]}{a} {b}" for a, b, j in points)
    lonely = shown & ~joined & ~np.append(shown[1:], False)
    dotted = shown if series.style in ("marked", "dots") else lonely
    paths = {
        "line": "" if series.style == "dots" else line,
        "dots": "".join(f"M{a} {b}h0" for a, b in zip(x[dotted], y[dotted], strict=True)),
    }
    if series.low is not None and series.high is not None:
        axis, stroke = (across, "M{1} {0}H{2}") if sideways else (up, "M{0} {1}V{2}")
        ranges = np.column_stack([y if sideways else x, axis(series.low), axis(series.high)])
        paths["ranges"] = "".join(stroke.format(*r) for r in ranges[np.isfinite(ranges).all(1)])
    return {name: path for name, path in paths.items() if path}
