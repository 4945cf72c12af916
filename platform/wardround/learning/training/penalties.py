"""Penalties that the trainer takes by proximal steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Pull:
    """The term `sum(strength * (weights - centre) ** 2) / 2`, taken by proximal steps."""

    strength: Tensor | float
    centre: Tensor


@dataclass(frozen=True)
class Shrink:
    """The terms `l1 * |W|_1 + l21 * |W|_2,1` on every weight matrix, thresholded by the server."""

    l1: float = 0.0
    l21: float = 0.0
