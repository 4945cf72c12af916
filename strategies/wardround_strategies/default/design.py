"""The columns whose products `evidence` sums: a one, and then all that the model's head reads.

Of more than `WIDEST` inputs, the most relevant keep their columns, and all of them are added with
random signs into `BUCKETS` further ones, which hold what many weak inputs say together.
"""

import numpy as np
import torch
from torch import Tensor

from wardround import seeds
from wardround.errors import InputError
from wardround.examples.survey import WIDEST
from wardround.learning.inputs.batch import Batch
from wardround.learning.model import Meaning
from wardround.learning.network import Network
from wardround.payloads import under, within
from wardround.strategy import Server

BUCKETS = 1024
LEADING = 256
"""The first inputs, which have curves and interactions, always keep their columns."""
UNJUDGED = 3.0
"""The relevance of a flag, of which the survey has no products: a little above chance."""


class Design:
    """A network's fixed features, narrowed to the `kept` inputs and the buckets if it is wide."""

    def __init__(self, network: Network, kept: Tensor | None) -> None:
        self.network, self.kept, self._names = network, kept, network.head_prefixes
        shapes = dict(network.layout.shapes)
        matrices = [shapes.pop(f"{name}weight", ()) for name in self._names]
        outputs = network.shape.outputs
        if (
            shapes.pop(f"{self._names[0]}bias", None) != (outputs,)
            or any(map(np.prod, shapes.values()))
            or any(x[:-1] != (outputs,) for x in matrices)
        ):
            raise InputError(
                "A model with fixed features may learn only its head: dense layers that each "
                "write all outputs, the first of them with a bias."
            )
        self._widths = [shape[1] for shape in matrices]
        self.inputs = self._widths[0]
        self.dropped = 0 if kept is None else self.inputs - len(kept)
        if kept is not None:
            signs = np.random.RandomState(0).randint(2, size=self.inputs) * 2.0 - 1
            self._signs = torch.tensor(signs, dtype=torch.float32, device=kept.device)

    @property
    def keys(self) -> Tensor:
        """A number for each column that stays the same as the model grows."""
        first, *rest = map(torch.arange, self._widths)
        parts = [first, first[:0]] if self.kept is None else [self.kept.cpu(), first[:BUCKETS]]
        # A layer goes by its name, since one before it may join later.
        homes = 0, 1, 2, *(3 + seeds.key(name) % 2**30 for name in self._names[1:])
        numbered = zip(homes, [torch.arange(1), *parts, *rest], strict=True)
        return torch.cat([x + (home << 32) for home, x in numbered])

    def meanings(self) -> list[Meaning]:
        terms, unknown = self.network.traits.terms, [("unit", ())] * sum(self._widths)
        every: list[Meaning] = terms.meanings() if terms else [*unknown]
        if self.kept is not None:
            narrowed = [every[i] for i in self.kept.tolist()] + [("bucket", ())] * BUCKETS
            every = narrowed + every[self.inputs :]
        return [("bias", ()), *every]

    def rows(self, weights: Tensor, batch: Batch) -> Tensor:
        """The examples' columns, in float64."""
        parts = (self.network.features(weights, part) for part in self.network.pieces(batch))
        return torch.cat(
            [torch.nn.functional.pad(self._narrowed(x), (1, 0), value=1) for x in parts]
        ).double()

    def weights(self, coefficients: Tensor) -> Tensor:
        """The flat weights that give the outputs of these `[columns, outputs]`."""
        bias, rest = coefficients[0], coefficients[1:].T
        if self.kept is not None:
            own, buckets, rest = rest.tensor_split([len(self.kept), len(self.kept) + BUCKETS], 1)
            spread = buckets[:, torch.arange(self.inputs) % BUCKETS] * self._signs
            rest = torch.cat([spread.index_add_(1, self.kept, own), rest], 1)
        flat = torch.zeros(self.network.layout.size)
        named = self.network.layout.split(flat)
        named[f"{self._names[0]}bias"].copy_(bias)
        for name, part in zip(self._names, rest.split(self._widths, 1), strict=True):
            named[f"{name}weight"].copy_(part)
        return flat

    def _narrowed(self, features: Tensor) -> Tensor:
        if self.kept is None:
            return features
        inputs, rest = features.tensor_split([self.inputs], 1)
        signed = torch.nn.functional.pad(inputs * self._signs, (0, -self.inputs % BUCKETS))
        return torch.cat([inputs[:, self.kept], signed.unflatten(1, (-1, BUCKETS)).sum(1), rest], 1)


def choose_inputs(server: Server) -> None:
    """Shares the inputs that keep their columns, if there are too many for all to."""
    encoding, private = server.outcome.encoding, server.private
    if (count := Design(server.network, None).inputs) <= WIDEST:
        return
    for name, sums in under("_products", server.survey.products if server.survey else {}).items():
        private[name] = sums + private.get(name, 0)
    relevance = torch.full([count], UNJUDGED, dtype=torch.float64)
    if server.network.traits.terms and (products := within("_products", private)):
        found = _relevance(products, torch.from_numpy(encoding.scale))
        numbers = torch.from_numpy(encoding.inputs < len(found))
        relevance[numbers] = found[torch.from_numpy(encoding.inputs)[numbers]]
    # A newcomer has no sums over the earlier rows, so it must be clearly better.
    earlier = server.shared.get("_kept", torch.arange(0))
    relevance[earlier] = 1.5 * relevance[earlier] + 1
    relevance[:LEADING] = torch.inf
    best = relevance.argsort(descending=True, stable=True)[: WIDEST - BUCKETS]
    server.shared["_kept"] = best.sort().values


def _relevance(products: dict[str, Tensor], scale: Tensor) -> Tensor:
    """Per number, its largest squared z-score against a target, averaged over a target's labels."""
    scores = []
    for target in {name.partition("/")[0] for name in products}:
        sums = torch.stack([x for _, x in sorted(within(target, products).items())])
        moments, totals, squares = sums[:, :-2], sums[:, -2:-1], sums[:, -1:]
        centred = moments - totals * moments.sum(0) / totals.sum().clamp(min=1) * (len(sums) > 1)
        scores.append((centred.square() / squares.clamp(min=1e-30)).sum(0) / max(len(sums) - 1, 1))
    return torch.stack(scores).amax(0) / scale[: len(scores[0])].square()
