"""Whether a reply is fit to be used."""

import math
from collections.abc import Mapping

from torch import Tensor

from wardround.federation.records import Ask
from wardround.payloads import Payload

WRONG_SHAPE, NOT_FINITE, DIVERGED = "had the wrong shape", "was not finite", "had no finite loss"
SITES_OWN = ("confusion", "ranks")
"""Their shapes follow a site's own labels."""


class Vetting:
    """For one request. A tensor must be shaped as the request's of that name, or as the first."""

    def __init__(self, ask: Ask, sent: Mapping[str, Tensor]) -> None:
        self._trains, self._scores = ask in (Ask.TRAIN, Ask.PRETRAIN), ask == Ask.SCORE
        self._shapes = {name: tensor.shape for name, tensor in sent.items()}

    def problem(self, reply: Payload) -> str | None:
        tensors = reply.tensors
        if self._trains and not ("weights" in tensors and "loss" in reply.facts):
            return WRONG_SHAPE
        if self._trains and not math.isfinite(reply.facts["loss"]):
            return DIVERGED
        for name, tensor in tensors.items():
            if name not in SITES_OWN and self._shapes.get(name, tensor.shape) != tensor.shape:
                return WRONG_SHAPE
            # In tallies, NaN stands for what is not defined.
            if not self._scores and not math.isfinite(tensor.sum()):
                return NOT_FINITE
        for name, tensor in tensors.items():
            self._shapes.setdefault(name, tensor.shape)
        return None
