"""Random changes to training images."""

import numpy as np
import torch

from wardround.learning.inputs.gallery import augmented


def test_augmentation_shifts_and_mirrors_each_image_in_its_own_way():
    torch.manual_seed(0)
    images = torch.randint(256, (200, 8, 8, 3), dtype=torch.uint8)
    padded = np.pad(images.numpy(), [(0, 0), (1, 1), (1, 1), (0, 0)], "edge")
    ways = [(y, x, side) for y in range(3) for x in range(3) for side in (1, -1)]
    changed = augmented(images, ["shift", "flip"]).numpy()
    matches = np.array(
        [
            (padded[:, y : y + 8, x : x + 8][:, :, ::side] == changed).all((1, 2, 3))
            for y, x, side in ways
        ]
    )
    assert (matches.sum(0) == 1).all() and matches.any(1).all()
