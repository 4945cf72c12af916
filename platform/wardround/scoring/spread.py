"""Models the size of each forecast's error, from sums that add over sites and stages.

Many measurements are noisier when they are high, after a jump, or further ahead. The absolute
error of a score is regressed on those three inputs, with a slope for each side of their centre.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wardround.learning.inputs.batch import Batch

RIDGE = 20.0
"""The slopes start as if this many examples had shown them to be zero."""
FLOOR = 0.5
"""No forecast is expected to err by less than this share of the mean."""

Drivers = Sequence[Sequence[int | None]]
"""Per target, the inputs that are the time ahead, its last value and its last change."""


def error_sums(drivers: Drivers, batch: Batch, forecast: Tensor) -> Tensor:
    """Per target, the Gram matrix of the regressors and the absolute error."""
    error = (forecast.float() - batch.truth).abs()[..., None]
    rows = torch.cat([_regressors(drivers, batch.inputs), error], -1) * batch.measured[..., None]
    return torch.einsum("ntj,ntk->tjk", rows, rows)


def without_regressors(sums: Tensor) -> Tensor:
    """Zeroes the regressors' sums, keeping those of the constant and the error."""
    kept = torch.zeros(sums.shape[-1], dtype=torch.bool, device=sums.device)
    kept[[0, -1]] = True
    return sums.where(kept & kept[:, None], 0)


@dataclass(frozen=True)
class Spread:
    """The regression of a forecast's absolute error on its drivers, solved from the sums."""

    drivers: Drivers
    sums: Tensor

    @property
    def rms(self) -> Tensor:
        """Per target, the root mean square of all errors so far."""
        return (self.sums[:, -1, -1] / self.sums[:, 0, 0].clamp(min=1)).sqrt()

    def relative(self, inputs: Tensor) -> Tensor:
        """Each forecast's expected error as a multiple of the mean one, `[examples, targets]`."""
        gram, moment = self.sums[:, :-1, :-1], self.sums[:, :-1, -1]
        ridge = torch.full_like(moment, RIDGE)
        ridge[:, 0] = 1e-9
        slopes = torch.linalg.solve(gram + ridge.diag_embed(), moment)
        mean = moment[:, 0] / gram[:, 0, 0]
        ratio = (_regressors(self.drivers, inputs) * slopes).sum(-1) / mean
        return torch.nan_to_num(ratio, nan=1.0).clamp(min=FLOOR)


def _regressors(drivers: Drivers, inputs: Tensor) -> Tensor:
    absent = inputs.new_zeros(len(inputs))
    x = torch.stack([absent if i is None else inputs[:, i] for own in drivers for i in own], -1)
    x = x.double().unflatten(-1, (len(drivers), -1))
    return torch.cat([torch.ones_like(x[..., :1]), x.relu(), (-x).relu()], -1)
