"""A batch of encoded examples."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from wardround.errors import HookError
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
    """Per target, the weight of its loss: 0 without a value, else 1; less if visits are skipped."""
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
        """Concatenates two batches, dropping any part that only one has."""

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


def whole_batch(given: object) -> Batch:
    """Refuses a hook's tensor where the model needs a `Batch`."""
    if not isinstance(given, Batch):
        raise HookError(
            f"the model takes a `Batch`, not a {type(given).__name__}. For other inputs, use "
            "`dataclasses.replace(batch, inputs=...)`."
        )
    return given
