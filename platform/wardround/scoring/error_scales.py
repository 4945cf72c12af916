"""How much larger each site's and each stage's errors are than `Spread` expects.

A group's scale moves only as far as its errors clearly differ, so a small one keeps the pooled.
"""

import torch
from torch import Tensor

from wardround.scoring.spread import FLOOR, Spread

ERROR = 0.8
"""The standard error of the log of a mean absolute error, times the root of its count."""
PRIOR = 2.0
"""A group starts as if it had had this many errors of just the expected size."""
LEAST = 0.01
"""No scale is smaller, not even where a target has not varied."""
PASSES = 3
"""Sites and stages are fitted in turn. Sites go first, so what could be either is a site's."""
UNSEEN = 1.05
"""A site that has not been seen has at least this multiple of the others' scale."""


def shrunken(count: Tensor, observed: Tensor, expected: Tensor, *, doubt: float = 2) -> Tensor:
    """The ratio of two sums of absolute errors, which is one within `doubt` standard errors."""
    usual = PRIOR * expected / count
    gap = ((observed + usual) / (expected + usual)).log()
    share = 1 - (doubt * ERROR) ** 2 / (count * gap.square())  # The non-negative garrote.
    return (gap * share.clamp(min=0)).nan_to_num(0, 0, 0).exp()


def expected_errors(cells: Tensor, spread: Spread) -> Tensor:
    """The sum of the absolute errors that `spread` expects, from sums of `error_rows`."""
    return (cells[..., :-1] * spread.slopes).sum(-1).maximum(FLOOR * cells[..., 0] * spread.mean)


def fitted_scales(cells: Tensor, spread: Spread, between: Tensor | float) -> Tensor:
    """The scales `[sites + 1, stages, targets]`, of which the last is an unseen site's.

    `cells` are sums of `error_rows`, as `[sites, train or validation, stages, targets, terms]`.
    Training errors are each from their own stage's model, and validation errors from the newest.
    `between` is the variance of the sites' own terms, relative to the noise's.
    """
    count, observed, expected = cells[..., 0], cells[..., -1], expected_errors(cells, spread)
    scales = torch.ones_like(count[:, 0])
    present = count.sum(1) > 0
    # What a minority of the sites shows of a stage says nothing of the absent ones.
    follows = present | (2 * present.sum(0) > len(present))
    for split in 0, 1:
        n, seen, due = count[:, split], observed[:, split], expected[:, split] * scales
        stages = torch.ones_like(scales)
        for _ in range(PASSES):
            sites = shrunken(*(x.sum(1, keepdim=True) for x in (n, seen, due * stages)))
            stages = _stage_scales(n, seen, due * sites, follows, chained=not split)
        own = shrunken(n, seen, due * sites * stages, doubt=3) ** (not split)
        scales = (scales * sites * stages * own).clamp(min=LEAST)
    doubt = 1 + 3 / max(len(scales), 1)  # Few sites say little of how far the next may lie.
    pooled = scales.square().mean(0)
    unseen = (pooled + doubt * (between + scales.var(0, correction=0))).sqrt()
    return torch.cat([scales, unseen.maximum(UNSEEN * pooled.sqrt())[None]])


def _stage_scales(n: Tensor, seen: Tensor, due: Tensor, follows: Tensor, chained: bool) -> Tensor:
    """If `chained`, a stage is like the one before unless it shows not."""
    last, found = torch.ones_like(n[:, 0]), []
    for stage in range(n.shape[1]):
        guess = last**chained
        change = shrunken(*(x.sum(0) for x in (n[:, stage], seen[:, stage], due[:, stage] * guess)))
        found.append(last := (guess * change).where(follows[:, stage], last))
    return torch.stack(found, 1)
