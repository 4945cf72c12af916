"""Volumes as cubes of bytes: NIfTI by its geometry, and plain arrays by their shape."""

import math
from pathlib import Path
from typing import Any

import numpy as np

LARGEST_FIELD = 512


def is_nifti(path: Path) -> bool:
    return path.name.lower().endswith((".nii", ".nii.gz"))


def extent(path: Path) -> float:
    """A scan's longest side in millimetres, from its header alone."""
    image = _opened(path)
    return float(max(np.multiply(image.shape[:3], image.header.get_zooms()[:3])))


def default_field(extents: list[float]) -> int:
    """Rounds the longest side up to a power of two, which no one scan decides. 0 without scans."""
    return min(2 ** max(math.ceil(math.log2(max(extents))), 3), LARGEST_FIELD) if extents else 0


def resampled(path: Path, field: int) -> np.ndarray:
    """Resamples a scan to a cube `field` millimetres a side about its centre, in 1 mm RAS voxels.

    The scan's own range becomes 0 to 255, and what lies outside it 0.
    """
    from nibabel.affines import apply_affine
    from scipy.ndimage import affine_transform

    image = _opened(path)
    values = np.asarray(image.dataobj[(..., *[0] * (image.ndim - 3))], np.float32)
    if not np.isfinite(values).all():
        raise ValueError("it has values that are not numbers")
    values = 255 * (values - values.min()) / (np.ptp(values) or 1)
    corner = apply_affine(image.affine, (np.array(values.shape) - 1) / 2) - (field - 1) / 2
    back = np.linalg.inv(image.affine)
    where = back[:3, :3], apply_affine(back, corner), (field,) * 3
    # A voxel reaches half its width beyond its centre, which matters for thick slices.
    inside = affine_transform(np.ones_like(values, np.uint8), *where, order=0, mode="grid-constant")
    return np.asarray(inside * affine_transform(values, *where, order=1, mode="nearest"))


def fitted(volume: np.ndarray, size: int) -> np.ndarray:
    """Fits a volume, whole and undistorted, in the middle of a black cube, with a channel axis."""
    import torch
    from torch.nn.functional import interpolate

    sides = [max(round(side * size / max(volume.shape)), 1) for side in volume.shape]
    mode = "area" if max(volume.shape) >= size else "trilinear"
    scaled = interpolate(torch.tensor(volume)[None, None].float(), sides, mode=mode)
    margins = [((size - side) // 2, (size - side + 1) // 2) for side in sides]
    return np.pad(scaled[0, 0].round().byte().numpy(), margins)[..., None]


def _opened(path: Path) -> Any:
    import nibabel

    try:
        image: Any = nibabel.load(path)
    except nibabel.filebasedimages.ImageFileError as error:
        raise ValueError(str(error)) from None
    if image.ndim < 3:
        raise ValueError(f"a volume has three axes, not {image.shape}")
    return image
