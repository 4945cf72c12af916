"""SGD, Adam and AdamW on stacked flat weights, which also tell how far a step reaches.

A step's reach is how far a constant gradient of 1 would have moved a weight. A proximal step
of that size leaves the penalised objective's optimum fixed, whatever the optimiser.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

BETAS, EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class Settings:
    """One round's optimiser."""

    name: str
    rate: float
    momentum: float = 0.0
    weight_decay: float = 0.0
    clip: float | None = None
    """The largest norm of a site's gradient."""

    @property
    def plain(self) -> bool:
        """Whether a step is `weights -= rate * gradient` and nothing more."""
        return self.name == "sgd" and not (self.momentum or self.weight_decay or self.clip)


class Optimiser:
    """Steps `[sites, size]`. Later steps may cover fewer sites: always the leading ones."""

    def __init__(self, settings: Settings, shrinkage: float) -> None:
        self.settings, self._steps = settings, 0
        # Where a gradient is still nil, Adam's reach is vast, and one threshold would wipe out
        # the layer. This floor keeps shrinkage to the rate per step, as a subgradient's would be.
        self._floor = max(EPSILON, shrinkage)
        self._moments: list[Tensor] = []

    def step(self, moved: Tensor, weights: Tensor, gradient: Tensor) -> Tensor | float:
        """Steps `moved` along the gradient at `weights`, which it overwrites; returns the reach."""
        s = self.settings
        self._steps += 1
        if s.clip:
            norm = torch.linalg.vector_norm(gradient, dim=1, keepdim=True)
            gradient.mul_(s.clip / norm.clamp_(min=s.clip))
        if s.weight_decay and s.name == "adamw":
            moved.sub_(s.rate * s.weight_decay * weights)
        elif s.weight_decay:
            gradient.add_(weights, alpha=s.weight_decay)
        return self._sgd(moved, gradient) if s.name == "sgd" else self._adam(moved, gradient)

    def _state(self, count: int, like: Tensor) -> list[Tensor]:
        self._moments = self._moments or [torch.zeros_like(like) for _ in range(count)]
        return [moment[: len(like)] for moment in self._moments]

    def _sgd(self, moved: Tensor, gradient: Tensor) -> float:
        rate, momentum = self.settings.rate, self.settings.momentum
        if momentum:
            gradient = self._state(1, gradient)[0].mul_(momentum).add_(gradient)
        moved.add_(gradient, alpha=-rate)
        return rate * (1 - momentum**self._steps) / (1 - momentum)

    def _adam(self, moved: Tensor, gradient: Tensor) -> Tensor:
        first, second = self._state(2, gradient)
        first.lerp_(gradient, 1 - BETAS[0])
        second.mul_(BETAS[1]).addcmul_(gradient, gradient, value=1 - BETAS[1])
        reach = torch.div(second, 1 - BETAS[1] ** self._steps, out=gradient)
        reach.sqrt_().add_(self._floor).reciprocal_().mul_(self.settings.rate)
        moved.addcmul_(first, reach, value=-1 / (1 - BETAS[0] ** self._steps))
        return reach
