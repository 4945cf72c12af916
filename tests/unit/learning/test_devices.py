"""What differs on a GPU, checked without one."""

import numpy as np
import pytest
import torch

import pretend_gpu
from pretend_gpu import CPU, DEVICE, Waited
from wardround.federation.site.handlers.curricula import difficulty
from wardround.learning import devices
from wardround.learning.inputs import gallery
from wardround.learning.inputs.batch import Batch
from wardround.learning.inputs.gallery import Gallery
from wardround.models import Node
from wardround.models.image_encoders import ImageEncoder
from wardround.models.node.ode import Field

PIXELS = np.random.default_rng(0).integers(256, size=(10, 16, 16, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    "offence",
    [
        lambda x: float(x.max()),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.unique(),
        lambda x: x[torch.tensor([0])],
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.as_tensor(1.0, device=x.device),
        lambda x: torch.ones(2).to(x.device),
    ],
)
def test_the_pretend_gpu_notices_what_would_wait(offence):
    with pretend_gpu.present():
        x = torch.ones(3, device=DEVICE)
        offence(x)
        with pytest.raises(Waited), pretend_gpu.steps():
            offence(x)


def test_the_pretend_gpu_refuses_to_mix_devices():
    with pretend_gpu.present(), pytest.raises(RuntimeError, match="mixes devices"):
        torch.ones(3, device=DEVICE) + torch.ones(3)


def test_rows_that_arrive_early_are_dropped_without_waiting():
    field, state = Field(Node(latent=4, width=64, clock=True)), torch.randn(128, 4)
    start, length = torch.rand(128), torch.ones(128).index_fill_(0, torch.arange(5), 3)
    expected = field.evolve(state, start, length)
    with pretend_gpu.present():
        field, state = field.to(DEVICE), state.to(DEVICE)
        with pretend_gpu.steps():
            found = field.evolve(state, start, length)
        torch.testing.assert_close(found.cpu(), expected)


@pytest.mark.parametrize("room, share, resident", [(4, 1, True), (3.9, 1, False), (4, 0.5, False)])
def test_images_stay_on_the_device_if_they_fit_in_a_quarter(monkeypatch, room, share, resident):
    monkeypatch.setattr(devices, "free_bytes", lambda device: room * PIXELS.nbytes)
    monkeypatch.setattr(gallery, "UPLOAD_BYTES", 3 * PIXELS[0].nbytes)
    own, numbers = Gallery(PIXELS), torch.tensor([9, 0, 4])
    with pretend_gpu.present():
        placed = own.on(DEVICE, share)
        with pretend_gpu.steps():
            images = placed.load(numbers)
        assert images.cpu().equal(own.load(numbers))
    assert (placed.resident is not None and placed.resident.dtype == torch.uint8) == resident
    assert own.on(DEVICE) is placed and own.on(CPU) is own
    assert placed.features is not own.features


def test_a_curriculum_of_images_is_as_hard_on_a_device(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 2**30)

    def hardness(device):
        x, pictures = torch.arange(4.0, device=device)[:, None], torch.arange(-1, 3)[:, None]
        own = [Gallery(PIXELS).on(device)]
        return difficulty(Batch(x, x, x, x, pictures=pictures, galleries=own))

    with pretend_gpu.present():
        assert hardness(DEVICE) == pytest.approx(hardness(CPU))


@pytest.mark.parametrize(
    "precision, size, training, expected",
    [
        ("bfloat16", 16, True, torch.bfloat16),
        ("bfloat16", 16, False, torch.float32),
        ("bfloat16", 8, True, torch.float32),
        ("float32", 16, True, torch.float32),
        ("auto", 16, True, torch.float32),
    ],
)
def test_an_encoder_on_a_cpu_trains_in_bfloat16_if_told_and_safe(
    precision, size, training, expected
):
    vision, seen = ImageEncoder(Node(precision=precision), size).train(training), []
    vision.backbone[0].register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    features = vision(Gallery(PIXELS[:, :size, :size]), torch.tensor([3, -1, 5]))
    features.sum().backward()
    assert seen == [expected]
    assert features.dtype == vision.backbone[0].weight.grad.dtype == torch.float32


@pytest.mark.parametrize("has", [True, False])
def test_auto_is_bfloat16_on_a_gpu_that_has_it(monkeypatch, has):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: has)
    monkeypatch.setattr(torch, "autocast", lambda *arguments: arguments)
    chosen = devices.mixed_precision("auto", torch.device("cuda"), training=True)
    assert (chosen == ("cuda", torch.bfloat16)) == has
