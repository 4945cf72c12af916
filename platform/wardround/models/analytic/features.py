"""Fixed features of images: random filters, or a frozen backbone. No patient's data shapes them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from wardround.errors import explained
from wardround.learning.devices import sent
from wardround.learning.inputs.gallery import MEAN, SPREAD, Gallery
from wardround.learning.network import seeded
from wardround.models import Analytic
from wardround.models.image_encoders import build_backbone

FILTERS, SIDE, STRIDE, GRID, LARGEST = 160, 5, 2, 4, 64
REACH, COLOUR, FLOOR = 5.0, 0.4, 0.1
"""A photograph's pixels decorrelate over `REACH` pixels, and its channels share all but `COLOUR` of
their variance. Whitening stops at directions with `FLOOR` of a pixel's variance."""
FAINT = 0.2
"""The variance that is added to a patch's before it is normalised."""


def whitened_filters(count: int) -> Tensor:
    """Random filters, whitened by a model of photographs so that they see edges and not shading."""
    places = np.indices((SIDE, SIDE)).reshape(2, -1).T
    near = np.exp(-np.linalg.norm(places[:, None] - places, axis=2) / REACH)
    centring = np.eye(3 * SIDE**2) - 1 / (3 * SIDE**2)
    covariance = centring @ np.kron(1 - COLOUR + COLOUR * np.eye(3), near) @ centring
    covariance /= covariance.diagonal().mean()
    values, vectors = np.linalg.eigh(covariance)
    whitening = vectors * np.sqrt(values.clip(0)) / (values + FLOOR) @ vectors.T @ centring
    # Stored models rest on these numbers, and NumPy keeps only this generator's the same.
    filters = np.random.RandomState(0).standard_normal((count, len(centring))) @ whitening
    filters /= np.sqrt((filters @ covariance * filters).sum(1, keepdims=True))
    return torch.tensor(filters, dtype=torch.float32).view(count, 3, SIDE, SIDE)


class Filters(nn.Module):
    """One layer of random filters on patches of equal contrast, after Coates et al. (2011).

    Its features are the roots of each filter's mean rectified response on a grid, and of its mean
    and its greatest anywhere; and a thumbnail, for the brightness that the filters do not see.
    """

    filters: Tensor

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.register_buffer("filters", whitened_filters(count))
        widths = {"grid": count * GRID**2, "mean": count, "peak": count, "thumbnail": 3 * GRID**2}
        self.families = [name for name, width in widths.items() for _ in range(width)]

    def forward(self, images: Tensor) -> Tensor:
        images = _resized(images, self.size)
        powers = torch.stack([images.mean(1), images.square().mean(1)], 1)
        mean, square = functional.avg_pool2d(powers, SIDE, STRIDE).split(1, 1)
        responses = functional.conv2d(images, self.filters, stride=STRIDE).relu_()
        responses *= (square - mean.square() + FAINT).rsqrt()
        grid = functional.adaptive_avg_pool2d(responses, GRID)
        pooled = torch.cat([grid.flatten(1), grid.mean((2, 3)), responses.amax((2, 3))], 1)
        thumbnail = functional.adaptive_avg_pool2d(images, GRID).flatten(1)
        return torch.cat([pooled.sqrt_(), thumbnail], 1).half()  # Half the cache; nothing is lost.


class Backbone(nn.Module):
    """A frozen encoder, which gets images at its size and with its own normalisation."""

    gain: Tensor
    shift: Tensor

    def __init__(self, options: Analytic) -> None:
        super().__init__()
        name, own = options.encoder, _configuration(options.encoder)
        self.size = own.get("input_size", [224])[-1] if options.size == "own" else options.size
        sized = {"img_size": self.size} if own.get("fixed_input_size") else {}
        with seeded(torch.device("cpu"), "frozen encoder"):
            self.encoder = build_backbone(name, options.pretrained, self.size, **sized).eval()
        ours, theirs = (MEAN, SPREAD), (own.get("mean", MEAN), own.get("std", SPREAD))
        (mean, spread), (centre, scale) = (torch.tensor(x)[..., None, None] for x in (ours, theirs))
        self.register_buffer("gain", spread / scale)
        self.register_buffer("shift", (mean - centre) / scale)
        what = f"'{name}' cannot take model.size = {self.size}"
        with explained(what, "", AssertionError, RuntimeError), torch.no_grad():
            self.families = ["encoder"] * self(torch.zeros(1, 3, self.size, self.size)).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.encoder(_resized(images, self.size) * self.gain + self.shift)
        return features


@lru_cache(maxsize=1)
def _loaded(options: Analytic, stamp: int) -> Backbone:
    """A model is built anew in each stage, which should not ask the model hub each time."""
    return Backbone(options)


def _stamp(options: Analytic) -> int:
    file = Path(str(options.pretrained))
    return file.stat().st_mtime_ns if file.is_file() else 0


def _configuration(name: str) -> dict[str, Any]:
    import timm

    found = timm.is_model(name) and timm.models.get_pretrained_cfg(name, allow_unregistered=True)
    return vars(found) if found else {}


def _resized(images: Tensor, size: int) -> Tensor:
    if images.shape[-1] == size:
        return images
    return functional.interpolate(images, size, mode="bicubic", antialias=size < images.shape[-1])


class ImageFeatures:
    """Each form's features and a flag that it is there; zeros where it is not.

    It is no torch module, so its encoders are never sent, averaged or saved.
    """

    def __init__(self, options: Analytic, pictures: Mapping[str, Sequence[int]]) -> None:
        self._encoders: list[Filters | Backbone] = []
        self.families: list[str] = []
        for form, (_, side, _) in pictures.items():
            size = min(side, LARGEST) if options.size == "own" else options.size
            plain = options.encoder == "filters"
            encoder = (
                Filters(FILTERS // len(pictures), size)
                if plain
                else _loaded(options, _stamp(options))
            )
            self._encoders.append(encoder)
            self.families += [f"{form} {family}" for family in (*encoder.families, "flag")]

    def __call__(self, galleries: Sequence[Gallery], pictures: Tensor) -> Tensor:
        """The features of `[examples, forms]`, places in the galleries that are on the host."""
        features = torch.zeros(len(pictures), len(self.families), device=galleries[0].device)
        parts = features.split([len(encoder.families) + 1 for encoder in self._encoders], 1)
        for encoder, gallery, own, part in zip(
            self._encoders, galleries, pictures.T, parts, strict=True
        ):
            if len(rows := (own >= 0).nonzero()[:, 0]):
                found = gallery.frozen(own[rows], encoder.to(gallery.device)).float()
                part[sent(rows, gallery.device)] = functional.pad(found, (0, 1), value=1)
        return features
