"""A site's share of memory, and its advice when that runs out."""

import pytest
import torch

from wardround import InputError, Study
from wardround.federation.site.memory import memory_advice, own_share
from wardround.study.run_keys import Engine
from wardround.testing.gpu_studies import families


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return families(tmp_path_factory.mktemp("images"), patients=12)


def test_rays_actors_divide_the_room_for_images():
    engines = {}, {"name": "ray", "workers": 2}, {"name": "ray", "gpu_share": 0.25}
    assert [own_share(Engine(**keys)) for keys in engines] == [1, 0.5, 0.25]


def advice(keys, error):
    with pytest.raises(InputError) as raised, memory_advice(Study(**keys)):
        raise error
    return str(raised.value)


def test_running_out_of_memory_names_the_settings_that_would_help(studies):
    full, ray = torch.OutOfMemoryError("CUDA out of memory."), {"engine": {"name": "ray"}}
    text = advice(studies["node, images"] | ray, full)
    for key in "training.batch_size (now 16)", "data.image_size", "engine.workers":
        assert key in text
    assert "engine.gpu_share" in text and "engine.device" in text
    assert "forms.scan.image_size" in advice(studies["progressive, volumes"], full)
    text = advice(studies["mlp"], full)
    assert "image_size" not in text and "engine.workers" not in text
    text = advice(studies["mlp"] | ray, MemoryError())
    assert "engine.workers" in text and "gpu" not in text.lower() and "device" not in text


def test_the_cpus_allocator_is_recognised_and_other_errors_are_not(studies):
    study = Study(**studies["mlp"])
    with pytest.raises(InputError, match="machine ran out"), memory_advice(study):
        torch.empty(2**60, dtype=torch.uint8)
    with pytest.raises(RuntimeError, match="size"), memory_advice(study):
        torch.ones(2) + torch.ones(3)
