"""Losses, as negative log-likelihoods of the module's outputs, summed over measured targets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wardround.learning.devices import HUGE, fresh, sent
from wardround.learning.inputs.gallery import Gallery
from wardround.learning.inputs.timeline import Timeline


@dataclass(frozen=True)
class Batch:
    """Encoded examples along any leading axes.

    `origin`, `ahead` and `pictures` decide shapes, so they stay on the host when the rest is on a
    GPU. Rows that are on the host can be taken without waiting for it.
    """

    inputs: Tensor
    truth: Tensor
    """Per target: the scaled change from the starting forecast, or the label's position."""
    measured: Tensor
    """Per target: 1 where it has a value, else 0."""
    start: Tensor
    """Per label: the logit of the starting forecast. Scores have none."""
    origin: Tensor | None = None
    """For a longitudinal model: the visit forecast from, in the timeline."""
    ahead: Tensor | None = None
    """And how far ahead, in typical gaps."""
    timeline: Timeline | None = None
    pictures: Tensor | None = None
    """Per form of images or volumes: the place in its gallery, or -1."""
    galleries: Sequence[Gallery] = ()
    votes: Tensor | None = None
    """Per label, with several graders: the share of them who gave it. It replaces `truth`."""
    index: Tensor | None = None
    """In training: each example's place in its site's `data`."""
    worth: Tensor | None = None
    """With comparisons, in `summarise`: its class labels, and its severity's precision."""

    def __len__(self) -> int:
        return self.inputs.shape[0]

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        parts: Iterable[Any] = vars(self).values()
        if isinstance(rows, slice):
            return Batch(*(_sliced(part, rows) for part in parts))
        flat, plain = rows.flatten(), rows.dim() == 1
        here, there, count = flat.cpu(), sent(flat, self.inputs.device), flat.numel()

        def take(part: Tensor) -> Tensor:
            if part.is_cpu and count * part.stride(0) >= 8 * HUGE and not part.requires_grad:
                room = fresh(part[:1].expand(count, *part.shape[1:]))
                taken = torch.index_select(part, 0, here, out=room)
            else:
                taken = part.index_select(0, here if part.is_cpu else there)
            return taken if plain else taken.view(rows.shape + part.shape[1:])

        taken: list[Any] = [take(part) if isinstance(part, Tensor) else part for part in parts]
        return Batch(*taken)

    def followed_by(self, other: "Batch") -> "Batch":
        """Both as one batch, less any part that only one has."""

        def join(ours: Any, theirs: Any) -> Any:
            if isinstance(ours, Tensor):
                return None if theirs is None else torch.cat([ours, theirs])
            return ours

        return Batch(*map(join, vars(self).values(), vars(other).values()))

    def place(self) -> tuple[Timeline, Tensor, Tensor]:
        """The timeline, the origins and the times ahead."""
        assert self.timeline and self.origin is not None and self.ahead is not None
        return self.timeline, self.origin, self.ahead


def _sliced(part: Any, rows: slice) -> Any:
    return part[rows] if isinstance(part, Tensor) else part


class Objective(ABC):
    """What a task asks of the outputs."""

    outputs: int
    roots_by_target: list[int]
    """How many of the `roots` belong to each target."""
    quadratic = False

    @abstractmethod
    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """One loss per example."""

    def departure(self, outputs: Tensor, earlier: Tensor, batch: Batch, heat: float) -> Tensor:
        """Per example, how far the outputs are from an earlier model's, which may be fewer."""
        return (outputs[:, : earlier.shape[1]] - earlier).square().sum(1) / 2

    def hits(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Per example, how many of its measured labels are the likeliest."""
        return batch.measured.new_zeros(len(batch))

    @abstractmethod
    def forecast(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Scaled changes, or the probability of each label, in float64."""

    @abstractmethod
    def roots(self, outputs: Tensor, batch: Batch) -> Iterator[Tensor]:
        """Vectors r, shaped like the outputs, with sum(r r') each example's output Fisher."""


class Squared(Objective):
    """Half the squared error: a Gaussian likelihood of unit variance on the scaled target."""

    quadratic = True

    def __init__(self, targets: int) -> None:
        self.outputs, self.roots_by_target = targets, [1] * targets

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        error = outputs - batch.truth
        return (error * error * (0.5 * batch.measured)).sum(-1)

    def forecast(self, outputs: Tensor, batch: Batch) -> Tensor:
        return outputs.double()

    def roots(self, outputs: Tensor, batch: Batch) -> Iterator[Tensor]:
        for target in torch.eye(self.outputs, device=outputs.device):
            yield batch.measured * target


class Softmax(Objective):
    """Cross-entropy of `start + outputs @ spread`, with one softmax per target.

    `spread[output, label]` is 1 from a label's own output. A grade also has an output that feeds
    every label in proportion to its rank, which makes this an adjacent-category ordinal model.
    """

    def __init__(self, spread: Tensor, labels: Sequence[int], surprise: float = 0.0) -> None:
        self.spread, self.labels, self.outputs = spread, list(labels), len(spread)
        self.surprise = surprise
        """In `roots`, the share of probability that is moved to the true label."""
        self.roots_by_target = self.labels
        self._feeds, self._known = spread.cpu() != 0, dict[int, list[Tensor]]()

    def _known_labels(self, outputs: int) -> list[Tensor]:
        """Per target, the places of the labels that there were with so many outputs."""
        if outputs not in self._known:
            known = (~self._feeds[outputs:].any(0)).split_with_sizes(self.labels)
            self._known[outputs] = [sent(x.nonzero()[:, 0], self.spread.device) for x in known]
        return self._known[outputs]

    def _log_probabilities(self, outputs: Tensor, batch: Batch) -> list[Tensor]:
        logits = batch.start + outputs @ self.spread.to(outputs.dtype)
        parts = logits.split_with_sizes(self.labels, -1) if self.labels[1:] else [logits]
        return [part.log_softmax(-1) for part in parts]

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        parts = self._log_probabilities(outputs, batch)
        log_p = torch.cat(parts, -1) if parts[1:] else parts[0]
        if batch.votes is not None:
            return -(log_p * batch.votes * batch.measured).sum(-1)
        return (log_p.gather(-1, batch.truth) * -batch.measured).sum(-1)

    def departure(self, outputs: Tensor, earlier: Tensor, batch: Batch, heat: float) -> Tensor:
        """The divergence over the labels known then, at the temperature `heat`."""
        known, total = self._known_labels(earlier.shape[1]), 0 * outputs.sum(1)
        now, then = (
            (batch.start + x @ self.spread[: x.shape[1]]) / heat for x in (outputs, earlier)
        )
        for a, b, old in zip(
            *(x.split_with_sizes(self.labels, -1) for x in (now, then)), known, strict=True
        ):
            log_p, log_q = a[:, old].log_softmax(1), b[:, old].log_softmax(1)
            total = total + (log_q.exp() * (log_q - log_p)).sum(1)
        return heat**2 * total

    def hits(self, outputs: Tensor, batch: Batch) -> Tensor:
        total, first = super().hits(outputs, batch), 0
        for t, log_p in enumerate(self._log_probabilities(outputs, batch)):
            if self.labels[t]:
                total += (log_p.argmax(-1) + first == batch.truth[:, t]) * batch.measured[:, t]
            first += self.labels[t]
        return total

    def forecast(self, outputs: Tensor, batch: Batch) -> Tensor:
        return torch.cat(self._log_probabilities(outputs.double(), batch), -1).exp()

    def roots(self, outputs: Tensor, batch: Batch) -> Iterator[Tensor]:
        spreads = self.spread.split_with_sizes(self.labels, -1)
        for target, log_p in enumerate(self._log_probabilities(outputs, batch)):
            p, spread = log_p.exp(), spreads[target]
            if self.surprise:
                places = torch.arange(p.shape[-1], device=p.device) + sum(self.labels[:target])
                p = p.lerp((places == batch.truth[..., target, None]).to(p.dtype), self.surprise)
            mean, weight = p @ spread.T, p.sqrt() * batch.measured[..., target, None]
            for label in range(p.shape[-1]):
                yield weight[..., label, None] * (spread[:, label] - mean)
