"""Passes images through a filter for vessels, or a model of the user's."""

import functools
import hashlib
import pkgutil
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from wardround.errors import InputError, explained

BATCH = 16
FAILURES = TypeError, RuntimeError, ValueError
BUILT_IN = {"vessels": "wardround_scenarios.images.vessels:vessels"}


def preprocessor(name: str, pixels: np.ndarray) -> tuple[Callable[[int], np.ndarray], str]:
    """A way to get each processed image, and a digest of the model's weights and behaviour."""
    fix = 'Give "vessels", or a `module:name` that is on the Python path.'
    with explained(
        f"preprocess: cannot load '{name}'", fix, ImportError, AttributeError, ValueError
    ):
        model: Any = pkgutil.resolve_name(BUILT_IN.get(name, name))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        with explained(f"preprocess: '{name}' fails on making it without arguments", "", *FAILURES):
            model = model() if isinstance(model, type) else model
    digest = hashlib.sha256()
    if isinstance(model, torch.nn.Module):
        for tensor in model.eval().state_dict().values():
            digest.update(tensor.float().numpy(force=True).tobytes())

    @functools.lru_cache(maxsize=2)
    @torch.no_grad()
    def block(number: int) -> np.ndarray:
        images = torch.tensor(pixels[number * BATCH : (number + 1) * BATCH]).movedim(-1, 1) / 255
        what = f"preprocess: '{name}' fails on images of shape {list(images.shape)}"
        with explained(what, "", *FAILURES):
            made = torch.as_tensor(model(images)).float()
        fits = made.shape[2:] == images.shape[2:] and made.shape[1] in (1, images.shape[1])
        if not fits or len(made) != len(images) or not bool(((made >= 0) & (made <= 1)).all()):
            raise InputError(
                f"preprocess: '{name}' should turn {list(images.shape)} into values from 0 to 1 of "
                f"that shape, or with one channel. It gave {list(made.shape)}, "
                f"from {made.min():.3g} to {made.max():.3g}."
            )
        return np.asarray((255 * made.expand_as(images)).round().byte().movedim(1, -1).numpy())

    digest.update(block(0).tobytes())
    return lambda number: block(number // BATCH)[number % BATCH], digest.hexdigest()
