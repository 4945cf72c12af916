"""Block models as functions: against the paper's tables, and through growth and compaction."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from wardround.federation.site.handlers.curricula import deal, difficulty
from wardround.learning.curvature.fisher import diagonal_fisher, example_gradients
from wardround.learning.devices import has_bfloat16
from wardround.learning.inputs.batch import Batch
from wardround.learning.inputs.gallery import Gallery, augmented
from wardround.learning.layout import Layout
from wardround.learning.network import Network
from wardround.models import Progressive, Shape
from wardround.models.progressive.blocks import dropout
from wardround.outcomes.label import Softmax
from wardround.strategy import along


def built(model, sides, labels=10, cycles=1):
    shape = Shape(
        (), (0,) * labels, {"image": (3 if len(sides) == 2 else 1, *sides)}, {"image": ()}
    )
    for _ in range(cycles):
        shape = replace(shape, blueprint=model.grown(shape))
    return Network(model, shape, Softmax(torch.eye(labels), [labels]), 0, torch.device("cpu"))


def pictures(sides, count=4, labels=10):
    shape = count, *sides, 3 if len(sides) == 2 else 1
    gallery = Gallery(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    rows = torch.arange(count)[:, None]
    parts = torch.zeros(count, 0), rows % labels, torch.ones(count, 1), torch.zeros(count, labels)
    return Batch(*parts, pictures=rows, galleries=[gallery])


def assert_same_function(network, theirs, batch):
    """Gives our blocks the other model's weights, in order."""
    ours = [m for m in network.module.modules() if getattr(m, "weight", None) is not None]
    others = [m for m in theirs.modules() if getattr(m, "weight", None) is not None]
    for matrices in True, False:
        own, other = ([m for m in x if (m.weight.dim() > 1) == matrices] for x in (ours, others))
        for a, b in zip(own, other, strict=True):
            for name, tensor in a.state_dict().items():
                if not matrices:
                    b.state_dict()[name].uniform_(0.8, 1.2).sub_(
                        (name in ("bias", "running_mean") and 1.0) or 0.0
                    )
                tensor.copy_(b.state_dict()[name])
    expected = theirs.eval()(batch.galleries[0].load(torch.arange(len(batch)))).detach()
    assert expected.std(0).min() > 1e-5
    torch.testing.assert_close(network.module.eval()(batch), expected, atol=1e-4, rtol=1e-4)


def test_the_convnet_is_table_1():
    def convolution(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()

    torch.manual_seed(0)
    table = nn.Sequential(
        *convolution(3, 32), *convolution(32, 32), nn.MaxPool2d(2),
        *convolution(32, 64), *convolution(64, 64), nn.MaxPool2d(2), nn.Flatten(),
        nn.Linear(4096, 512, bias=False), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 10),
    )  # fmt: skip
    assert_same_function(built(Progressive(), (32, 32)), table, pictures((32, 32)))


def test_the_densenet_is_torchvisions_densenet_169():
    torch.manual_seed(0)
    theirs = torchvision.models.densenet169(num_classes=10)
    network = built(Progressive(encoder="densenet"), (32, 32))
    assert network.layout.size == sum(parameter.numel() for parameter in theirs.parameters())
    assert_same_function(network, theirs, pictures((32, 32)))


def test_a_new_block_is_half_the_size_and_reads_every_block_below():
    shapes = built(Progressive(earlier="free"), (32, 32), cycles=3).layout.shapes
    assert [shapes[f"blocks.image-conv3-{cycle}.linear.weight"][:2] for cycle in (1, 2, 3)] == [
        (64, 32),
        (32, 48),
        (32, 64),
    ]
    assert shapes["blocks.output.linear.weight"] == (10, 512 + 256 + 256)


@pytest.mark.parametrize(
    ("sides", "encoder"), [((12, 12), "convnet"), ((12, 12), "densenet"), ((8, 8, 8), "convnet")]
)
def test_the_fisher_of_blocks_is_that_of_a_loop_over_examples(sides, encoder):
    sizes = {"channels": (3, 4), "flat": 5, "depths": (1, 2), "growth_rate": 2}
    model = Progressive(encoder=encoder, earlier="free", output="regenerated", **sizes)
    network, batch = built(model, sides, 3, cycles=2), pictures(sides, 5, 3)
    batch.pictures[1] = -1
    weights = network.first_weights + 0.05 * torch.arange(network.layout.size).cos()
    looped = sum(g.square().sum((0, 1)) for g in example_gradients(network, weights, batch))
    torch.testing.assert_close(diagonal_fisher(network, weights, batch), looped)


@pytest.mark.parametrize("sides", [(8, 8), (8, 8, 8)])
def test_gradients_in_bfloat16_are_near_those_in_float32(sides):
    if len(sides) == 3 and not has_bfloat16(torch.device("cpu")):
        pytest.skip("emulated, it is far coarser for volumes")
    found = []
    for precision in "float32", "bfloat16":
        model = Progressive(
            encoder="densenet", depths=(1,), precision=precision, output="regenerated"
        )
        network, batch = built(model, sides), pictures(sides, 17)
        leaves = network.bind(network.first_weights)
        torch.manual_seed(0)
        found.append(torch.autograd.grad(network.losses(batch, None).sum(), leaves))
    for exact, rough in zip(*found, strict=True):
        assert exact.dim() == 1 or (exact - rough).norm() < 0.3 * exact.norm()


@given(st.lists(st.sets(st.integers(0, 9), min_size=1), min_size=4, max_size=4), st.randoms())
def test_a_weight_follows_its_two_units_through_any_change(groups, random):
    def layout(rows, columns):
        units = {"a": random.sample(sorted(rows), len(rows)), "b": [10 + x for x in columns]}
        own = Layout({"w": (len(rows), 2 * len(columns))}, {"w": [["a"], ["b"]]}, units)
        names = [(a, b, half) for a in units["a"] for b in units["b"] for half in (0, 1)]
        return own, names

    (old, before), (new, after) = layout(*groups[:2]), layout(*groups[2:])
    values = dict(zip(before, range(1, 1000), strict=False))
    store = {
        "flat": torch.tensor([*values.values()]),
        along("x", "w", 0): torch.tensor(old.units["a"]) + 1,
    }
    followed = new.follow(store | {along("x", "gone", 0): torch.ones(3)}, old)
    assert followed.keys() == store.keys()
    assert followed["flat"].tolist() == [values.get(name, 0) for name in after]
    assert followed[along("x", "w", 0)].tolist() == [
        (a + 1) * (a in groups[0]) for a in new.units["a"]
    ]


@pytest.mark.parametrize("rate", [0.2, 0.25, 0.5])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    kept = dropout(torch.ones(501, 7, 9, 9).contiguous(memory_format=torch.channels_last), rate)
    assert (kept == 0).float().mean((0, 2, 3)).tolist() == pytest.approx([rate] * 7, abs=0.01)
    assert float(kept.mean()) == pytest.approx(1, abs=0.01)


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


@given(st.lists(st.integers(0, 4), min_size=1, max_size=40), st.integers(3, 6))
def test_curricula_use_every_row_and_each_has_every_label(labels, number):
    labels = np.array(labels)
    hands = deal(labels, number, True, np.random.default_rng(0))
    assert all(set(labels[hand]) == set(labels) for hand in hands)
    uses = np.bincount(np.concatenate(hands), minlength=len(labels))
    assert uses.min() >= 1 and (uses[np.bincount(labels)[labels] >= number] == 1).all()


def test_difficulty_is_a_ridge_regressions_leave_one_out_error():
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import LeaveOneOut, cross_val_predict

    x, y = torch.randn(20, 4, generator=torch.manual_seed(0)), torch.randn(20, 1)
    design = np.column_stack([x / 2, np.ones(20)])
    left_out = cross_val_predict(Ridge(fit_intercept=False), design, y[:, 0], cv=LeaveOneOut())
    found = difficulty(Batch(x, y, torch.ones(20, 1), torch.zeros(20, 0)))
    assert found == pytest.approx(np.mean((left_out - y[:, 0].numpy()) ** 2), rel=1e-5)
