import numpy as np
import pytest

from helpers import FLAT, flat


@pytest.fixture
def scans(tmp_path):
    """A label that shows as a bright half, in images and in volumes."""
    random = np.random.default_rng(0)
    table = flat(sizes=(50, 60), inputs=3)
    table["y"] = random.integers(2, size=len(table))
    for name, sides in ("images", (8, 8)), ("volumes", (8, 8, 8)):
        pixels = random.integers(100, size=(len(table), *sides), dtype=np.uint8)
        pixels[table["y"] == 1, :4] += 120
        np.save(tmp_path / f"{name}.npy", pixels)
    data = FLAT | {"kind": "class", "split": None}
    return (
        table,
        data,
        {"image_file": tmp_path / "images.npy"},
        {"image_file": tmp_path / "volumes.npy", "volumes": True},
    )
