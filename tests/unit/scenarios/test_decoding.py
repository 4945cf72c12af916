"""Image files and arrays become pixels, or a message with the cause."""

import numpy as np
import pytest
from PIL import Image

import wardround
from helpers.eyes import EYES, PIXELS, TABLE
from wardround import InputError
from wardround_scenarios.images import decoding


def check(table, **data):
    return wardround.check(wardround.Study(data=EYES | {"table": table} | data))


def test_images_are_decoded_once_until_one_changes(files, monkeypatch):
    first = check(files, images="image", image_size=16)
    assert np.array_equal(first.galleries[0].pixels, PIXELS)
    assert isinstance(first.galleries[0].pixels, np.memmap)
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_decode", lambda *_: 1 / 0)
        assert check(files, images="image", image_size=16).fingerprint == first.fingerprint
    (files.parent / "scans/001.png").touch()
    assert check(files, images="image", image_size=16).fingerprint == first.fingerprint
    Image.new("L", (8, 4), 200).save(files.parent / "scans/000.png", "JPEG")
    changed = check(files, images="image", image_size=16)
    assert changed.fingerprint != first.fingerprint
    assert changed.galleries[0].pixels[0, [0, 8], 8].tolist() == [[0] * 3, [200] * 3]


def test_sixteen_bit_images_keep_their_contrast(files):
    Image.fromarray(np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)).save(
        files.parent / "scans/000.png"
    )
    assert check(files, images="image", image_size=16).galleries[0].pixels[
        0, ..., 0
    ].ravel().tolist() == list(range(256))


@pytest.mark.parametrize(
    "damage",
    [
        lambda p: p.unlink(),
        lambda p: p.write_text("no"),
        lambda p: p.write_bytes(p.read_bytes()[:90]),
    ],
)
def test_an_unreadable_image_is_named(files, damage):
    damage(files.parent / "scans/005.png")
    with pytest.raises(
        InputError, match=r"row 7, column 'image': cannot read the image .*005\.png"
    ):
        check(files, images="image", image_size=16)
    assert not list(files.parent.glob("cache/images/*"))


def test_half_precision_arrays_do_not_overflow(tmp_path):
    np.save(
        tmp_path / "all.npy", np.tile(np.linspace(0, 2040, 16, dtype="f2"), (len(TABLE), 16, 1))
    )
    pixels = check(TABLE, image_file=tmp_path / "all.npy").galleries[0].pixels
    assert pixels[0, 0, :, 0].tolist() == list(range(0, 256, 17))


def test_an_array_that_does_not_match_the_table_is_refused(tmp_path):
    np.save(tmp_path / "few.npy", PIXELS[:5])
    for data, message in ({}, "has 5 images"), ({"images": "image"}, "should be from 0 to 4"):
        with pytest.raises(InputError, match=message):
            check(TABLE, image_file=tmp_path / "few.npy", **data)
