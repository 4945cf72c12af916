"""A form's images or volumes, loaded and augmented a batch at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wardround.learning import devices
from wardround.learning.devices import CPU, sent

MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, which pretrained encoders expect. They owe nothing to any patient."""
SHIFT, BRIGHTNESS = 1 / 8, 0.2
RESIDENT_SHARE = 0.25
"""Of a GPU's free memory, the most that one form's images take. Training needs the rest."""
UPLOAD_BYTES = 2**26
BLOCK = 16
"""A frozen encoder always sees the same blocks, so its features do not depend on who asks."""


@dataclass
class Gallery:
    """Images as bytes `[count, *sides, channels]`, in memory or in a file read as needed."""

    source: Path | np.ndarray
    augment: Sequence[str] = ()
    features: dict[int, Tensor] = field(default_factory=dict)
    """A frozen encoder's outputs, by block of images. They last as long as the process's run."""
    device: torch.device = CPU
    """Where it loads to."""
    resident: Tensor | None = None
    """On a GPU that has room: all the bytes."""
    _placed: dict[torch.device, "Gallery"] = field(default_factory=dict, repr=False)

    @cached_property
    def pixels(self) -> np.ndarray:
        return np.load(self.source, mmap_mode="r") if isinstance(self.source, Path) else self.source

    def on(self, device: torch.device, share: float = 1.0) -> "Gallery":
        """Returns the cached gallery for this device, of which the process has a `share`."""
        if device == self.device:
            return self
        if device not in self._placed:
            fits = self.pixels.nbytes <= RESIDENT_SHARE * share * devices.free_bytes(device)
            resident = _uploaded(self.pixels, device) if fits else None
            self._placed[device] = Gallery(self.source, self.augment, {}, device, resident)
        return self._placed[device]

    def load(self, numbers: Tensor, training: bool = False) -> Tensor:
        """Loads scaled `[images, channels, *sides]` for numbers on the host; channels lie last."""
        if self.resident is None:
            raw = sent(torch.from_numpy(self.pixels[numbers.cpu().numpy()]), self.device)
        else:
            raw = self.resident.index_select(0, sent(numbers, self.device))
        raw = augmented(raw, self.augment) if training else raw.float()
        mean, spread = self._scale
        return raw.div_(255).sub_(mean).div_(spread).movedim(-1, 1)

    @torch.no_grad()
    def frozen(self, numbers: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        """These images' features under the run's frozen encoder, which sees each image once."""
        places = [divmod(number, BLOCK) for number in numbers.tolist()]
        for block in {block for block, _ in places} - self.features.keys():
            own = torch.arange(block * BLOCK, (block + 1) * BLOCK).clamp(max=len(self.pixels) - 1)
            self.features[block] = encode(self.load(own))
        return torch.stack([self.features[block][i] for block, i in places])

    @cached_property
    def _scale(self) -> tuple[Tensor, ...]:
        both = torch.tensor([MEAN, SPREAD], dtype=torch.float32)[:, : self.pixels.shape[-1]]
        return sent(both, self.device).unbind()

    def __reduce__(self) -> tuple[Any, ...]:
        return Gallery, (self.source, self.augment)


def _uploaded(pixels: np.ndarray, device: torch.device) -> Tensor | None:
    """Copies pixels to the device in parts, as they may not fit on the host. None without room."""
    try:
        whole = torch.empty(pixels.shape, dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:  # Another process has taken it since it was measured.
        return None
    count = max(UPLOAD_BYTES // max(pixels[:1].nbytes, 1), 1)
    for start in range(0, len(pixels), count):
        whole[start : start + count].copy_(torch.from_numpy(pixels[start : start + count].copy()))
    return whole


def augmented(images: Tensor, changes: Sequence[str]) -> Tensor:
    """Augments each image of `[count, *sides, channels]` at random, in one pass over the batch.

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
