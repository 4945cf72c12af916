"""The proximal step of a sum of `Pull` and `Shrink` terms.

For a point z, a reach t and the terms' sum R, the step gives

    argmin over w of  |w - z|^2 / (2 t) + R(w).

Unlike a gradient step it is stable however strong a pull is, and it gives exact zeros.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from wardround.learning.layout import Layout
from wardround.strategy import Pull, Shrink

BLOCK = 2**18
"""Weights that are shrunk at a time, so that the passes over them stay in the CPU's cache."""


class Regulariser:
    """All of a round's terms, merged."""

    def __init__(self, terms: Iterable[Pull | Shrink], layout: Layout) -> None:
        terms = list(terms)
        pulls = [term for term in terms if isinstance(term, Pull)]
        self.layout = layout
        self.l1 = sum(term.l1 for term in terms if isinstance(term, Shrink))
        self.l21 = sum(term.l21 for term in terms if isinstance(term, Shrink))
        self.pulls, self.shrinks = bool(pulls), bool(self.l1 or self.l21)
        self._stiffness: Tensor | float = 0.0
        self._force: Tensor | float = 0.0
        for pull in pulls:
            self._stiffness = pull.strength + self._stiffness
            self._force = pull.strength * pull.centre + self._force

    def step(self, point: Tensor, reach: Tensor | float, out: Tensor, newton: int) -> None:
        """Writes the step from `point`, `[..., size]`, into `out`, which may be `point` itself."""
        torch.div(point, reach, out=out)
        if self.pulls:
            out.add_(self._force)
        total = self._stiffness + 1 / reach
        # Filling takes a number as an argument, where `as_tensor` would wait for a copy to a GPU.
        stiffness = total.to(out) if isinstance(total, Tensor) else out.new_full((), total)
        if not self.shrinks:
            out.div_(stiffness)
            return
        stiffnesses = self.layout.split(stiffness.expand_as(out))
        for name, force in self.layout.split(out).items():
            shape = self.layout.shapes[name]
            if len(shape) < 2 or not force.numel():
                force.div_(stiffnesses[name])
                continue
            inputs = 1 - len(shape)
            whole = not force.is_cpu or force.numel() <= BLOCK
            width = shape[1] if whole else max(BLOCK * shape[1] // force.numel(), 16)
            group = [axis for axis in range(-len(shape), 0) if axis != inputs]
            blocks = force.split(width, inputs), stiffnesses[name].split(width, inputs)
            for u, a in zip(*blocks, strict=True):
                self._shrink(u, a, group, newton if stiffness.dim() else 1)

    def _shrink(self, force: Tensor, stiffness: Tensor, group: list[int], newton: int) -> None:
        """Minimises `sum(a w^2 / 2 - u w) + l1 |w|_1 + l21 |w|_2` over each group, in place.

        With u soft-thresholded by l1, w = u r / (a r + l21), where the group's norm r is zero or
        solves |u / (a r + l21)| = 1. The reciprocal of that norm is concave in r, so Newton's
        method rises to the root from zero, and lands on it at once when a is uniform.
        """
        if self.l1:
            force.sub_(force.clamp(-self.l1, self.l1))
        if not self.l21:
            force.div_(stiffness)
            return
        tiny = torch.finfo(force.dtype).tiny
        squares = force.square()
        total = squares.sum(group, keepdim=True)
        slope = squares.mul_(stiffness).sum(group, keepdim=True).clamp_(min=tiny)
        norm = (total.sqrt() - self.l21).clamp_(min=0).mul_(total / slope)
        for _ in range(newton - 1):
            scale = (stiffness * norm).add_(self.l21)
            total = torch.div(force, scale, out=squares).square_().sum(group, keepdim=True)
            slope = squares.mul_(stiffness).div_(scale).sum(group, keepdim=True).clamp_(min=tiny)
            norm.addcmul_((total.sqrt() - 1).clamp_(min=0), total / slope)
        force.div_(torch.add(stiffness, self.l21 / norm, out=squares))
