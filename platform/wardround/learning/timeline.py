"""What a longitudinal model reads besides its batch: each patient's visits, and their images."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, which pretrained encoders expect. They owe nothing to any patient."""


@dataclass
class Gallery:
    """Decoded images `[count, size, size, 3]`, in memory or in a file that is read as needed."""

    source: Path | np.ndarray
    size: int
    features: dict[int, Tensor] = field(default_factory=dict)
    """A frozen encoder's outputs, by block of images. They last as long as the process's run."""

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.load(self.source, mmap_mode="r") if isinstance(self.source, Path) else self.source

    def load(self, numbers: Tensor) -> Tensor:
        """`[images, 3, size, size]`, scaled, on the numbers' device."""
        raw = torch.from_numpy(self.pixels[numbers.cpu().numpy()]).to(numbers.device).float()
        scaled = (raw / 255 - raw.new_tensor(MEAN)) / raw.new_tensor(SPREAD)
        return scaled.permute(0, 3, 1, 2)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gallery, (self.source, self.size)


@dataclass(frozen=True)
class Timeline:
    """Visits in order, series by series. Times are in typical gaps."""

    inputs: Tensor
    """As for a forecast from the visit, but without the time ahead."""
    depth: Tensor
    """How many earlier visits a model may read."""
    elapsed: Tensor
    """Since the series began."""
    gap: Tensor
    """Since the visit before."""
    picture: Tensor
    """The visit's place in the gallery, or -1."""
    gallery: Gallery | None
