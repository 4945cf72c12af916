"""Applies an encoding: examples become a batch, and a network's outputs become forecasts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import Codebook, Columns, Examples, Floats, Integers, SiteData
from wardround.examples.encoding import Encoding
from wardround.examples.visits import Visits
from wardround.learning.devices import CPU
from wardround.learning.inputs.gallery import Gallery
from wardround.learning.inputs.timeline import Timeline
from wardround.learning.losses.objective import Batch, Objective, Softmax, Squared
from wardround.learning.losses.pairwise import Graded
from wardround.learning.network import Network
from wardround.models import Model
from wardround.scoring.spread import Drivers, Spread

KNEE = 5.0
"""Inputs further than this many scales from their centre grow only logarithmically."""
STAY = 2.0
"""The logit by which the starting forecast prefers the last class, or each grade nearer to it."""
SHUT_OUT = 1000.0
"""The logit by which another task's labels are out of the running."""
DURATION_GAIN = 2.0
"""Makes the slope of a duration's logarithm 1 at the duration's typical size."""


def build_network(
    model: Model,
    encoding: Encoding,
    columns: Columns,
    seed: int,
    blueprint: Any = None,
    device: torch.device = CPU,
) -> Network:
    objective = _objective(encoding, columns, device)
    objective = Graded(objective, *columns.compared) if columns.compared else objective
    return Network(model, encoding.shape(columns, blueprint), objective, seed, device)


def _objective(encoding: Encoding, columns: Columns, device: torch.device) -> Objective:
    """The loss that fits the task and the labels seen so far."""
    if columns.kind == "score":
        return Squared(len(columns.targets))
    labels = [(t, label) for t, known in enumerate(encoding.labels) for label in known]
    spread = np.zeros((len(encoding.outputs), len(labels)), np.float32)
    for row, output in enumerate(encoding.outputs):
        for column, (t, label) in enumerate(labels):
            if output == (t, label):
                spread[row, column] = 1
            elif output == (t, None):
                spread[row, column] = (float(label) - encoding.target_centre[t]) / encoding.units[t]
    return Softmax(torch.from_numpy(spread).to(device), [*map(len, encoding.labels)])


@dataclass(frozen=True)
class Encoder:
    """An encoding, matched to the codes of some sites' examples."""

    encoding: Encoding
    columns: Columns
    codebook: Codebook
    from_last_value: bool
    device: torch.device = CPU
    timeline: tuple[Timeline, Integers] | None = None
    """With its visits' numbers."""
    galleries: Sequence[Gallery] = ()

    def over(
        self, sites: Iterable[SiteData], galleries: Sequence[Gallery], share: float = 1.0
    ) -> "Encoder":
        """With the images, and these sites' visits if they have any, each encoded on its own.

        `share` is how much of a GPU is this process's.
        """
        galleries = [gallery.on(self.device, share) for gallery in galleries]
        parts = [site.visits for site in sites if site.visits]
        if not parts:
            return replace(self, galleries=galleries)
        visits = Visits.join(parts)
        inputs, elapsed = self.inputs(visits.examples), visits.elapsed / self.encoding.time_unit
        inputs[:, torch.tensor(np.isin(self.encoding.inputs, self.columns.having("ahead")))] = 0
        gap = np.diff(elapsed, prepend=0).clip(0)
        pictures, gallery = visits.examples.pictures.max(1, initial=-1), next(iter(galleries), None)
        depth, picture = torch.tensor(visits.depth), torch.tensor(pictures)
        since, before = (torch.tensor(x, dtype=inputs.dtype) for x in (elapsed, gap))
        timeline = Timeline(inputs.to(self.device), depth, since, before, picture, gallery)
        return replace(self, timeline=(timeline, visits.examples.origin))

    def batch(self, examples: Examples) -> Batch:
        parts = self._scores(examples) if self.columns.kind == "score" else self._labels(examples)
        truth, measured, start = (torch.from_numpy(part) for part in parts)
        truth = truth.float() if truth.is_floating_point() else truth
        tensors = self.inputs(examples), truth, measured.float(), start.float()
        inputs, truth, measured, start = (tensor.to(self.device) for tensor in tensors)
        batch = Batch(inputs, truth, measured, start, votes=self._votes(examples, truth))
        if not self.timeline:
            pictures = torch.tensor(examples.pictures)
            return (
                replace(batch, pictures=pictures, galleries=self.galleries)
                if self.galleries
                else batch
            )
        timeline, numbers = self.timeline
        origin = torch.from_numpy(np.searchsorted(numbers, examples.origin))
        ahead = torch.tensor(examples.ahead / self.encoding.time_unit, dtype=inputs.dtype)
        return replace(batch, origin=origin, ahead=ahead, timeline=timeline)

    def _votes(self, examples: Examples, truth: Tensor) -> Tensor | None:
        """An example without votes has all of its share on its one label."""
        known = self.encoding.labels[0]
        if not known or not examples.votes.shape[1]:
            return None
        theirs = np.equal.outer(np.array(self.codebook.labels, object), np.array(known, object))
        votes = torch.tensor(examples.votes @ theirs, device=self.device).float()
        total = votes.sum(1, keepdim=True)
        return (votes / total).where(total > 0, torch.zeros_like(votes).scatter_(1, truth, 1))

    def inputs(self, examples: Examples) -> Tensor:
        inputs = torch.empty(len(examples), len(self.encoding.inputs))
        rows = max(2**21 // max(len(self.encoding.centre), 1), 1)
        for start in range(0, len(examples), rows):
            inputs[start : start + rows] = self._scaled(examples[start : start + rows])
        return inputs

    def predict(
        self, network: Network, weights: Tensor, examples: Examples, intervals: Mapping[str, Tensor]
    ) -> Floats:
        """Probabilities of labels; or means, followed by the half-widths of their intervals."""
        batch, objective = self.batch(examples), network.objective
        if isinstance(objective, Graded):
            objective.thresholds = intervals["thresholds"]
        values = self.forecasts(
            examples, objective.forecast(network.outputs(weights, batch), batch)
        )
        if self.columns.kind != "score":
            return values
        spread = self.spread(intervals)
        sizes = spread.relative(batch.inputs).cpu() if spread else torch.ones(values.shape)
        return np.hstack([values, (sizes * intervals["half_widths"]).numpy()])

    def spread(self, intervals: Mapping[str, Tensor]) -> Spread | None:
        sums = intervals.get("errors")
        return None if sums is None else Spread(self.drivers, sums.to(self.device))

    @cached_property
    def drivers(self) -> Drivers:
        return self.encoding.drivers(self.columns)

    def forecasts(self, examples: Examples, forecast: Tensor) -> Floats:
        """From `Objective.forecast`: means in the table's units, or probabilities of labels."""
        values = forecast.cpu().numpy()
        if self.columns.kind != "score":
            return values
        return np.asarray(self.start(examples) + values * self.encoding.units)

    def _scaled(self, examples: Examples) -> Tensor:
        encoding, numbers = self.encoding, len(self.columns.numbers)
        chosen = encoding.inputs
        raw = np.empty((len(examples), len(encoding.centre)), np.float32)
        raw[:, :numbers] = examples.numbers
        raw[:, numbers : 2 * numbers] = np.isnan(examples.numbers)
        for place, (column, level) in enumerate(encoding.levels, 2 * numbers):
            known = self.codebook.levels[column]
            raw[:, place] = level in known and examples.categories[:, column] == known.index(level)
        centre, scale = (torch.tensor(x[chosen]).float() for x in (encoding.centre, encoding.scale))
        x = torch.from_numpy(raw.take(chosen, axis=1)).sub_(centre).div_(scale)
        for i in np.flatnonzero(np.isin(chosen, self.columns.durations)).tolist():
            x[:, i] = DURATION_GAIN * (x[:, i] / (1 + centre[i] / scale[i])).log1p()
        x.nan_to_num_(nan=0.0)
        if x.numel() and (x.max() > KNEE or x.min() < -KNEE):
            far = x.abs() > KNEE
            x[far] = x[far].sign() * (KNEE + (x[far].abs() - KNEE).log1p())
        return x

    def start(self, examples: Examples) -> Floats:
        """The scores that an untrained model forecasts."""
        centre = np.nan_to_num(self.encoding.target_centre) * self.columns.scaled_targets
        return np.where(np.isnan(examples.last) | (not self.from_last_value), centre, examples.last)

    def _scores(self, examples: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        change = (examples.targets - self.start(examples)) / self.encoding.units
        return np.nan_to_num(change), ~np.isnan(change), np.zeros((len(examples), 0))

    def _labels(self, examples: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A label that training has not seen counts as not measured."""
        truth, starts, offset = np.full(examples.targets.shape, -1), [], 0
        for t, known in enumerate(self.encoding.labels):
            places = {label: place for place, label in enumerate(known)}
            place_of = np.array([places.get(label, -1) for label in self.codebook.labels] + [-1])
            now, last = (
                place_of[np.nan_to_num(codes[:, t], nan=-1).astype(int)]
                for codes in (examples.targets, examples.last)
            )
            truth[:, t] = np.where(now < 0, -1, now + offset)
            distance = abs(np.arange(len(known)) - last[:, None])
            distance = distance if self.columns.kind == "grade" else np.minimum(distance, 1)
            starts.append(-STAY * distance * (self.from_last_value & (last >= 0))[:, None])
            if (heads := self.columns.heads) is not None:
                tasks = self.codebook.levels[heads]
                other = np.array([[not x.startswith(f"{task}/") for x in known] for task in tasks])
                starts[-1] = -SHUT_OUT * other[examples.categories[:, heads]]
            offset += len(known)
        return np.maximum(truth, 0), truth >= 0, np.concatenate(starts, axis=1)
