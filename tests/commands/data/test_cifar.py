"""The CIFAR-10 study."""

import pytest

import wardround
from helpers import SHARED, needs_shared


@needs_shared
def test_a_small_densenet_runs_the_batched_procedures(tmp_path):
    source = {"name": "cifar10", "path": str(SHARED / "data/cifar10_jpeg/cifar10_jpeg.npz")}
    keys = {"data.source": source | {"batches": 2, "train": 64, "validation": 30, "test": 50}}
    methods = ["paper+densenet+" + x for x in ("static", "pruned+frozen", "pruned")]
    keys |= {"training.rounds": 1, "engine.workers": 1, "arms.pruned.strategies.prune.steps": 1}
    found = wardround.compare("cifar10-small", methods, 1, tmp_path, set=keys)
    static, frozen, free = found.tables["costs"]["weights"]
    assert static < frozen == free and found.tables["costs"]["bapc"].notna().all()


def test_cifar_comes_from_a_folder_and_is_never_fetched_unasked(tmp_path, monkeypatch):
    from PIL import Image

    for number in range(12):
        path = tmp_path / ("train" if number < 8 else "test") / "ab"[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (number, 0, 0)).save(path)
    source = {"name": "cifar10", "batches": 2, "train": 3, "validation": 1, "test": 2}
    study = wardround.load_study("cifar10-small", {"data.source": source | {"path": str(tmp_path)}})
    table, numbers = study.data.provider().table(), study.data.provider().images()[:, 0, 0, 0]
    assert sorted(numbers) == [*range(12)] and ((numbers >= 8) == (table["split"] == "test")).all()
    assert table["label"].tolist() == ["ab"[number % 2] for number in numbers]
    with pytest.raises(wardround.InputError, match="download = true"):
        wardround.check("cifar10-small", set={"data.source.path": str(tmp_path / "none")})
    monkeypatch.chdir(tmp_path)
    data = {"source": source | {"path": "."}, "images": "image", "targets": ["label"]}
    data |= {"kind": "class", "item": "item", "split": "split"}
    first = wardround.run(wardround.Study(data=data), "run")
    assert wardround.resume("run").metrics.equals(first.metrics)
