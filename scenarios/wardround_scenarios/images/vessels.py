"""Brings out the vessels of fundus photographs, as `preprocess = "vessels"`."""

import numpy as np
import torch
from scipy import ndimage
from skimage.filters import sato

from wardround.examples.arrays import Floats

WIDTHS = (0.002, 0.004, 0.008)
"""The filter's scales, as shares of the image's side: a retina's small vessels to its largest."""
FINEST = 0.6
"""The least scale, in pixels."""
DARKEST = 0.1
"""Below this share of the image's bright level, a pixel is outside the camera's field."""


def vessels(images: torch.Tensor) -> torch.Tensor:
    """Sato's vesselness of each image's green channel, from 0 to 1."""
    return torch.from_numpy(np.stack([_vesselness(x) for x in images.double().numpy()]))[:, None]


def _vesselness(image: Floats) -> Floats:
    green, bright = image[len(image) // 2], image.max(0)
    field = ndimage.binary_fill_holes(bright > DARKEST * np.quantile(bright, 0.9))
    scales = sorted({max(FINEST, share * len(green)) for share in WIDTHS})
    field = ndimage.binary_erosion(field, iterations=round(scales[-1]))
    if not field.any():
        return np.zeros(green.shape)
    # The field's rim would be the strongest edge, so the outside is filled from within.
    nearest = ndimage.distance_transform_edt(~field, return_distances=False, return_indices=True)
    # In logarithms a vessel stands out as much in dim parts as in bright ones.
    found = sato(np.log(green[*nearest] + 0.02), scales, black_ridges=True) * field
    return np.asarray((found / max(np.quantile(found[field], 0.99), 1e-3)).clip(0, 1))
