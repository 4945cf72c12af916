"""The GPU's paths. All but the last test run without one, most of them on `pretend_gpu`."""

import dataclasses
import math

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import pretend_gpu
from pretend_gpu import CPU, DEVICE, Waited
from wardround import InputError, Study
from wardround.cli import gpu
from wardround.cli.commands import app
from wardround.federation.site import host
from wardround.federation.site.handlers import training
from wardround.federation.site.handlers.curricula import difficulty
from wardround.federation.site.memory import memory_advice, own_share
from wardround.learning import devices
from wardround.learning.inputs import gallery
from wardround.learning.inputs.batch import Batch
from wardround.learning.inputs.gallery import Gallery
from wardround.learning.training.instruments import Instruments
from wardround.models.image_encoders import ImageEncoder
from wardround.models.node.ode import Field, Solver
from wardround.study.run_keys import Engine
from wardround.testing import gpu as gpu_check
from wardround.testing.gpu_studies import families

PIXELS = np.random.default_rng(0).integers(256, size=(10, 16, 16, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    return families(tmp_path_factory.mktemp("images"), patients=12)


@pytest.fixture
def pretend(monkeypatch):
    """`cuda` becomes the pretend GPU, at the sites alone: the server could not use its tensors."""
    deliver = host.Host.deliver

    def delivered(self, messages):
        if self.device == CPU:
            return deliver(self, messages)
        with pretend_gpu.present():
            return list(deliver(self, messages))

    monkeypatch.setattr(host.Host, "deliver", delivered)
    monkeypatch.setattr(host, "choose_device", {"cuda": DEVICE, "cpu": CPU}.get)
    monkeypatch.setitem(training.STACK_VALUES, DEVICE.type, training.STACK_VALUES["cuda"])
    monkeypatch.setattr(devices, "free_bytes", lambda device: 2**30)


def short(keys, stages=1, training=None, model=None, **sections):
    training = keys["training"] | {"rounds": 1, "local_steps": 2} | (training or {})
    stream, model = {"by": "batch", "stages": stages}, keys["model"] | (model or {})
    return keys | {"training": training, "stream": stream, "model": model} | sections


def on_pretend_gpu(keys, dropout=True):
    before = pretend_gpu.STATE["rounds"]
    outcome = gpu_check.learn(keys, "cuda", Instruments(pretend_gpu.steps, dropout))
    assert pretend_gpu.STATE["rounds"] > before
    return outcome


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


@pytest.mark.parametrize(
    "family, changes",
    [
        ("basis", {"training": {"learning_rate": "auto"}}),
        ("linear", {"stages": 2, "strategies": ["lwf", "der", "fedprox"]}),
        ("mlp", {"stages": 2, "strategies": ["dmopwc", "agem"]}),
        ("mlp", {"stages": 2, "strategies": ["curvature", "replay", "scaffold", "si"]}),
        ("node", {}),
        ("node, byol", {}),
        ("node, simclr", {}),
        ("node, images", {"model": {"cell": "none"}, "training": {"optimizer": "adamw"}}),
        ("progressive", {"stages": 2, "model": {"earlier": "frozen"}}),
        ("progressive, convnet", {"training": {"augment": ["shift", "flip", "brightness"]}}),
        ("progressive, densenet", {}),
        ("progressive, volumes", {}),
        ("siamese", {"labels": {"loss": "thurstone"}}),
        ("siamese, images", {}),
        ("siamese, images", {"model": {"frozen": True}}),
    ],
)
def test_no_step_waits_for_the_device(pretend, studies, family, changes):
    outcome = on_pretend_gpu(short(studies[family], **changes))
    assert np.isfinite(outcome.forecasts).all()


def test_a_device_without_room_for_images_learns_what_the_cpu_does(pretend, monkeypatch, studies):
    monkeypatch.setattr(devices, "free_bytes", lambda device: 0)
    keys = short(studies["progressive, convnet"], model={"precision": "float32"})
    expected = gpu_check.learn(keys, "cpu", Instruments(dropout=False))
    assert gpu_check.difference(on_pretend_gpu(keys, dropout=False), expected) < 1e-5


def test_rows_that_arrive_early_are_dropped_without_waiting():
    field, state = Field(4, 64, True, Solver()), torch.randn(128, 4)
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


def test_a_curriculum_of_images_is_as_hard_on_a_device(pretend):
    def hardness(device):
        x, pictures = torch.arange(4.0, device=device)[:, None], torch.arange(-1, 3)[:, None]
        own = [Gallery(PIXELS).on(device)]
        return difficulty(Batch(x, x, x, x, pictures=pictures, galleries=own))

    with pretend_gpu.present():
        assert hardness(DEVICE) == pytest.approx(hardness(CPU))


def test_rays_actors_divide_the_room_for_images():
    engines = {}, {"name": "ray", "workers": 2}, {"name": "ray", "gpu_share": 0.25}
    assert [own_share(Engine(**keys)) for keys in engines] == [1, 0.5, 0.25]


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
    vision, seen = ImageEncoder("cnn", False, False, size, precision).train(training), []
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


def test_the_check_finds_that_the_cpu_agrees_with_itself(capsys):
    assert gpu.report("cpu", "linear", "siamese")
    assert capsys.readouterr().out.count("0.0e+00") == 2


def test_the_check_sees_a_slightly_wrong_step(studies):
    keys = short(studies["mlp"])
    wrong = short(keys, training={"learning_rate": 1.1 * keys["training"]["learning_rate"]})
    found, expected = (gpu_check.comparable(own, "cpu") for own in (wrong, keys))
    assert gpu_check.difference(found, expected) > gpu_check.TOLERANCE


@pytest.mark.parametrize(
    "fault, status",
    [
        ({}, 0),
        ({"difference": 0.5}, 1),
        ({"difference": math.nan}, 1),
        ({"waits_at": "ode.py:1"}, 1),
        ({"error": "RuntimeError"}, 1),
    ],
)
def test_the_command_fails_on_any_fault(monkeypatch, fault, status):
    finding = dataclasses.replace(gpu_check.Finding("mlp", 1e-6, 0.2, 0.1), **fault)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "a GPU")
    monkeypatch.setattr(gpu_check, "check_families", lambda *_: [finding])
    result = CliRunner().invoke(app, ["check-gpu"])
    assert result.exit_code == status and ("FAILED" in result.output) == bool(status)


def test_the_command_skips_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = CliRunner().invoke(app, ["check-gpu"])
    assert result.exit_code == 0 and "no GPU" in result.output


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_every_family_passes_on_a_real_gpu():
    assert gpu.check_gpu()
