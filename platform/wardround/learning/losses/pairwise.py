"""Learning from comparisons: a severity head beside the task's own, and their joint loss.

With d the winner's severity less the loser's, Bradley-Terry's loss is softplus(-d) and Thurstone's
-log Phi(d). A tie is half a win for each. The joint loss weights class labels by alpha and
comparisons by 1 - alpha.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from wardround.learning.inputs.batch import Batch
from wardround.learning.losses.objective import Objective

PEERS = 256
"""A held-out item is compared with this many others at its site."""


def win_loss(difference: Tensor, link: str) -> Tensor:
    """The negative log-likelihood of a win. It and its slope are finite at any difference."""
    if link == "bradley-terry":
        return -functional.logsigmoid(difference)
    # Torch's log_ndtr has no usable gradient far down its tail, so that half is written out.
    low, high = (difference.double().where(side, 0) for side in (difference < 0, difference >= 0))
    tail = low * low / 2 - (torch.special.erfcx(-low / math.sqrt(2)) / 2).log()
    loss: Tensor = tail.where(difference < 0, -torch.special.log_ndtr(high))
    return loss.to(difference.dtype)


def information(difference: Tensor, link: str) -> Tensor:
    """One comparison's Fisher information about the difference."""
    both = win_loss(difference, link) + win_loss(-difference, link)
    if link == "bradley-terry":
        return (-both).exp()
    return (both - difference * difference).exp() / (2 * math.pi)


@dataclass(frozen=True)
class Pairs:
    """Compared examples, by their places in a batch. Padding has no wins."""

    places: Tensor
    """`[..., pairs, 2]`"""
    wins: Tensor
    """For each of the two: how much its wins weigh."""


class Graded(Objective):
    """The joint loss of labels and comparisons. Output 0 is the severity; the `task` has the rest.

    Severity has no origin or unit, so forecasts go through `thresholds`, fitted on labels.
    """

    def __init__(self, task: Objective, link: str, alpha: float, squash: bool) -> None:
        self.task, self.pair_link, self.alpha, self.squash = task, link, alpha, squash
        self.outputs = task.outputs + 1
        self.graded = self
        self.thresholds = torch.zeros(0)
        """`[3, labels]`: from `heads` to the labels' logits, or in one column to the score."""

    def severity(self, outputs: Tensor) -> Tensor:
        return outputs[..., 0].sigmoid() if self.squash else outputs[..., 0]

    def loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        if self.task.classifies and not batch.start.shape[-1]:  # No label has been seen yet.
            return 0 * outputs[..., 0]
        return self.alpha * self.task.loss(outputs[..., 1:], batch)

    def pair_loss(self, outputs: Tensor, pairs: Pairs) -> Tensor:
        """The comparison loss, summed over the pairs. Each item was encoded only once."""
        difference = self._differences(outputs, pairs)
        losses = win_loss(torch.stack([difference, -difference], -1), self.pair_link)
        return (1 - self.alpha) * (losses * pairs.wins).sum((-2, -1))

    def held_out_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The loss of one site's examples, including the comparisons that their labels imply."""
        severity, truth, known = self.severity(outputs), batch.truth[:, 0], batch.measured[:, 0]
        order = (truth[:, None] - truth[:PEERS]).sign() * known[:, None] * known[:PEERS]
        differences = order * (severity[:, None] - severity[:PEERS])
        losses = win_loss(differences, self.pair_link) * order.abs()
        mean = losses.sum(1) / order.abs().sum(1).clamp(min=1)
        return self.loss(outputs, batch) + (1 - self.alpha) * mean

    def precisions(self, outputs: Tensor, pairs: Pairs) -> Tensor:
        """Per example, the information that its comparisons hold about its severity."""
        each = information(self._differences(outputs, pairs), self.pair_link) * pairs.wins.sum(-1)
        total = outputs.new_zeros(len(outputs))
        return total.index_add_(0, pairs.places.flatten(), each.repeat_interleave(2))

    def heads(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Stacks a one, the severity and the task's expected grade or score, as `[examples, 3]`."""
        own = self.task.expected(outputs[:, 1:], batch)
        return torch.cat([torch.ones_like(own), self.severity(outputs.double())[:, None], own], 1)

    def forecast(self, outputs: Tensor, batch: Batch) -> Tensor:
        return self.task.link(self.heads(outputs, batch) @ self.thresholds.to(outputs.device))

    def expected(self, outputs: Tensor, batch: Batch) -> Tensor:
        return self.severity(outputs)[:, None]

    def roots(self, outputs: Tensor, batch: Batch) -> Iterator[Tensor]:
        """Yields the Fisher's roots, as if the severities of each item's partners were known."""
        labels, precision = batch.worth.unbind(-1) if batch.worth is not None else (1, 0)
        scale = (self.alpha * labels * torch.ones_like(outputs[..., 0])).sqrt()
        for root in self.task.roots(outputs[..., 1:], batch):
            yield functional.pad(root * scale[..., None], (1, 0))
        severity = self.severity(outputs)
        slope = severity * (1 - severity) if self.squash else torch.ones_like(severity)
        root = slope * ((1 - self.alpha) * precision) ** 0.5
        yield functional.pad(root[..., None], (0, self.task.outputs))

    def _differences(self, outputs: Tensor, pairs: Pairs) -> Tensor:
        both = self.severity(outputs).gather(-1, pairs.places.flatten(-2))
        return both[..., 0::2] - both[..., 1::2]
