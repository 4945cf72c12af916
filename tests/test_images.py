import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import wardround
from helpers import SHARED, contents, final, needs_shared, weights
from wardround import InputError
from wardround.learning.inputs.gallery import Gallery
from wardround.runs.folder.storage import load_checkpoint
from wardround_scenarios.images import decoding
from wardround_scenarios.sources.synthetic_fundus import SyntheticFundus

COHORT = SyntheticFundus(patients=20, size=16)
TABLE, PIXELS = COHORT.table(), COHORT.images()
EYES = {"patient": "id", "site": "clinic", "series": "eye", "time": "day", "features": []}
EYES |= {"targets": ["grade"], "kind": "grade"}
SHORT = {"training": {"rounds": 1}, "stream": {"stages": 2}, "strategies": []}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WARDROUND_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def files(tmp_path):
    """The table, saved beside its images."""
    (tmp_path / "scans").mkdir()
    for number, pixels in enumerate(PIXELS):
        Image.fromarray(pixels).save(tmp_path / f"scans/{number:03}.png")
    TABLE.assign(image=TABLE["image"].map("scans/{:03}.png".format)).to_csv(
        tmp_path / "eyes.csv", index=False
    )
    return tmp_path / "eyes.csv"


def check(table, **data):
    return wardround.check(wardround.Study(data=EYES | {"table": table} | data))


def test_files_and_arrays_give_the_same_run_in_any_order(run, files, tmp_path):
    np.save(tmp_path / "all.npy", PIXELS)
    np.savez(tmp_path / "back.npz", images=PIXELS[::-1].transpose(0, 3, 1, 2), other=[1])
    results = [
        run(files, EYES | {"images": "image", "image_size": 16}, **SHORT),
        run(
            TABLE.sample(frac=1, random_state=0),
            EYES | {"images": "image", "image_file": tmp_path / "all.npy"},
            **SHORT,
        ),
        run(TABLE[::-1], EYES | {"image_file": tmp_path / "back.npz"}, **SHORT),
    ]
    assert results[0].study.model.name == "node"
    assert contents(results[1].folder, ["metrics.csv"]) == contents(
        results[0].folder, ["metrics.csv"]
    )
    assert results[2].predictions["p_1"].to_numpy() == pytest.approx(
        results[0].predictions["p_1"], abs=1e-4
    )
    assert wardround.resume(results[1].folder, table=TABLE).metrics.equals(results[0].metrics)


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


def test_a_missing_file_of_weights_is_named(run, files):
    model = {"name": "node", "encoder": "test_resnet", "pretrained": "nowhere.pth"}
    with pytest.raises(InputError, match=r"nowhere\.pth"):
        run(files, EYES | {"images": "image", "image_size": 16}, model=model)


def test_an_array_that_does_not_match_the_table_is_refused(tmp_path):
    np.save(tmp_path / "few.npy", PIXELS[:5])
    for data, message in ({}, "has 5 images"), ({"images": "image"}, "should be from 0 to 4"):
        with pytest.raises(InputError, match=message):
            check(TABLE, image_file=tmp_path / "few.npy", **data)


@pytest.mark.parametrize("encoder", ["mlp", "cnn", "test_resnet"])
def test_each_encoder_trains_with_dmopwc_beside_features_and_missing_images(run, tmp_path, encoder):
    np.save(tmp_path / "all.npy", PIXELS)
    table = TABLE.assign(image=TABLE["image"].mask(TABLE.index % 5 == 0))
    data = EYES | {"images": "image", "image_file": tmp_path / "all.npy", "features": ["rate"]}
    model = {"name": "node", "encoder": encoder, "cell": "lstm"}
    first, second = (
        run(table, data, model=model, **SHORT | {"strategies": ["dmopwc"]}) for _ in range(2)
    )
    assert contents(first.folder) == contents(second.folder)
    assert any(name.startswith("vision.backbone") for name in weights(first))
    assert first.predictions.filter(like="p_").sum(axis=1).to_numpy() == pytest.approx(1)


def test_a_frozen_pretrained_encoder_sees_each_image_once_and_is_never_sent(
    run, files, tmp_path, monkeypatch
):
    torch.manual_seed(1)
    backbone, loaded, load = (
        timm.create_model("test_resnet", num_classes=0).eval(),
        [],
        Gallery.load,
    )
    save_file(backbone.state_dict(), tmp_path / "weights.safetensors")
    monkeypatch.setattr(
        Gallery, "load", lambda self, *more: loaded.append(self) or load(self, *more)
    )
    model = {
        "name": "node",
        "encoder": "test_resnet",
        "frozen": True,
        "pretrained": str(tmp_path / "weights.safetensors"),
    }
    result = run(
        files,
        EYES | {"images": "image", "image_size": 16},
        model=model,
        **SHORT | {"training": {"rounds": 3}},
    )
    assert len(loaded) <= -(-len(PIXELS) // 16)
    assert not any("vision" in name for name in weights(result))
    features = backbone(load(loaded[0], torch.arange(16)))
    torch.testing.assert_close(
        loaded[0].features[0], torch.layer_norm(features, features.shape[1:])
    )


def test_the_synthetic_grades_are_learned_from_images_alone(tmp_path):
    result = wardround.run("synthetic-fundus", tmp_path)
    assert final(result, "auc") > 0.8
    assert "series" in result.predictions


@needs_shared
@pytest.mark.parametrize("method", ["simclr", "byol"])
def test_pre_training_on_real_x_rays_does_not_collapse(run, method):
    folder = SHARED / "data/covid_cxr_hannover"
    table = pd.read_csv(folder / "data.csv", dtype={"patient_id": str}).eval(
        "day = -admission_offset"
    )
    data = {
        "patient": "patient_id",
        "site": None,
        "time": "day",
        "targets": ["crp_val"],
        "features": [],
    }
    data |= {"image_file": folder / "images128.npz", "image_size": 32, "missing": ["inf"]}
    sections = {
        "task": {"history": False},
        "sites": {"count": 2},
        "stream": {"by": "none"},
        "strategies": [],
    }
    state = load_checkpoint(
        run(table, data, pretraining={"method": method, "rounds": 20}, **sections).folder
    )[0]
    losses = [point["loss"] for point in state.curve if point.get("pretraining")]
    assert losses[-1] < 0.8 * losses[0]
    assert state.diversity[0] > 0.05
    assert state.diversity[1] > 2
