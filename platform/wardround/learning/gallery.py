"""A form's images or volumes, loaded and augmented a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, which pretrained encoders expect. They owe nothing to any patient."""
SHIFT, BRIGHTNESS = 1 / 8, 0.2


@dataclass
class Gallery:
    """Bytes `[count, *sides, channels]`, in memory or in a file that is read as needed."""

    source: Path | np.ndarray
    augment: Sequence[str] = ()
    features: dict[int, Tensor] = field(default_factory=dict)
    """A frozen encoder's outputs, by block of images. They last as long as the process's run."""

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.load(self.source, mmap_mode="r") if isinstance(self.source, Path) else self.source

    def load(self, numbers: Tensor, training: bool = False) -> Tensor:
        """`[images, channels, *sides]`, scaled, on the numbers' device; channels lie last."""
        raw = torch.from_numpy(self.pixels[numbers.cpu().numpy()]).to(numbers.device)
        raw = augmented(raw, self.augment) if training else raw.float()
        mean, spread = (raw.new_tensor(x[: raw.shape[-1]]) for x in (MEAN, SPREAD))
        return raw.div_(255).sub_(mean).div_(spread).movedim(-1, 1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gallery, (self.source, self.augment)


def augmented(images: Tensor, changes: Sequence[str]) -> Tensor:
    """Each of `[count, *sides, channels]` changed in its own way, in one pass over the batch.

    `shift` moves it by up to an eighth of each side and repeats the edge; `flip` mirrors half of
    them along the last side; `brightness` scales by up to a fifth.
    """
    count, *sides, channels = images.shape
    device, spread_out = images.device, [count] + [1] * len(sides)
    if "shift" in changes or "flip" in changes:
        places = torch.arange(count, device=device).view(spread_out)
        for axis, side in enumerate(sides, 1):
            most = round(side * SHIFT) * ("shift" in changes)
            moves = torch.randint(-most, most + 1, (count, 1), device=device)
            own = (torch.arange(side, device=device) + moves).clamp_(0, side - 1)
            if "flip" in changes and axis == len(sides):
                own = own.where(torch.rand(count, 1, device=device) < 0.5, side - 1 - own)
            places = places * side + own.view(*spread_out[:axis], side, *spread_out[axis + 1 :])
        images = images.view(-1, channels).index_select(0, places.flatten()).view(images.shape)
    images = images.float()
    if "brightness" in changes:
        images.mul_(images.new_empty(*spread_out, 1).uniform_(1 - BRIGHTNESS, 1 + BRIGHTNESS))
    return images
