"""The model contract, and the built-in models' options. Torch loads only when one is built."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Gt, Le, MinLen

if TYPE_CHECKING:
    from torch import nn

Widths = tuple[Annotated[int, Ge(1)], ...]
Encoder = Annotated[str, "Of images: `cnn`, `mlp`, `googlenet`, or a timm name such as `resnet50`."]
Pretrained = Annotated[bool | str, "`true` downloads the encoder's weights; or a file of them."]
Frozen = Annotated[bool, "Leave the image encoder as it is, and compute its features once."]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    "Of training on images: `auto` is `bfloat16` on a GPU that has it, and for `progressive` also "
    "on such a CPU; else `float32`.",
]


@dataclass(frozen=True)
class Shape:
    """What a module reads and writes. Later stages only ever append to it."""

    FLAGS: ClassVar = ("level", "last label", "absence")

    roles: tuple[str, ...]
    """Per input. Of the features: `number`, `level`, `absence`. Of time: `ahead`, `elapsed`,
    `visits`, `clock`. Of a target's past: `last`, `summary`, `change`, `last label`."""
    targets: tuple[int, ...]
    """Per output, the target that it belongs to. With comparisons the first is the severity, which
    counts as a further target."""
    pictures: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """Per form of images or volumes: its channels, and then its sides."""
    forms: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
    """Each form's places among the inputs; None before it joins and after it is retired."""
    blueprint: Any = None
    """What `Model.grown` or `Model.without` last returned."""

    @property
    def inputs(self) -> int:
        return len(self.roles)

    @property
    def outputs(self) -> int:
        return len(self.targets)


@dataclass(frozen=True)
class Model(ABC):
    """A frozen dataclass of options that builds a torch module.

    The module maps `[examples, inputs]` to `[examples, outputs]`; outputs of zero are the
    last-value forecast. When a later stage brings new inputs or labels it is built again, larger:
    each parameter keeps its old values in its leading corner, and the rest starts at zero.
    A module with `stacks = True` also accepts a leading axis of sites on its parameters and
    inputs, which lets small sites train together.
    """

    longitudinal: ClassVar = False
    """Whether the module takes a whole `Batch`, to read histories and images from its timeline."""
    blocks: ClassVar = False
    """Whether it is made of blocks, with a branch for each form. With images it takes a `Batch`."""
    sees: ClassVar = False
    """Whether it reads one form of images. With images it then takes a `Batch`."""
    values_per_pixel: ClassVar = 4
    """In its widest layer, roughly. It says whether images are worth several threads."""

    @abstractmethod
    def build(self, shape: Shape) -> nn.Module:
        """A new module. Torch's generator is seeded for the call."""

    def grown(self, shape: Shape) -> Any:
        """The blueprint for a new cycle, as JSON, for a model that changes its architecture."""
        return None

    def without(self, shape: Shape, units: Collection[int]) -> Any:
        """The blueprint less these units, for a module that has `units` and `axes`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Linear(Model):
    """Linear or logistic regression."""

    random_start: Annotated[bool, "Start as `torch.nn.Linear` does, instead of at zero."] = False

    def build(self, shape: Shape) -> nn.Module:
        module = Basis(curves=False, interactions=False).build(shape)
        bound = max(shape.inputs, 1) ** -0.5
        for parameter in module.parameters() if self.random_start else ():
            parameter.detach().uniform_(-bound, bound)
        return module


@dataclass(frozen=True)
class Basis(Model):
    """A linear path, plus fixed curves and interactions of the inputs; linear in its weights."""

    curves: Annotated[bool, "Four smooth steps along each of the first 64 numbers."] = True
    interactions: Annotated[bool, "Products of inputs, and sharp steps in the time ahead."] = True

    def build(self, shape: Shape) -> nn.Module:
        from wardround.models.basis.module import BasisModule

        return BasisModule(shape, self.curves, self.interactions)


@dataclass(frozen=True)
class MLP(Model):
    """A multilayer perceptron."""

    hidden: Annotated[Widths, "Units in each hidden layer."] = (32,)
    activation: Annotated[Literal["relu", "tanh"], "`relu` or `tanh`."] = "relu"
    skip: Annotated[bool, "Add a linear path from the inputs to the outputs."] = False

    def build(self, shape: Shape) -> nn.Module:
        from wardround.learning.layers import Perceptron

        return Perceptron(shape.inputs, self.hidden, shape.outputs, self.activation, self.skip)


@dataclass(frozen=True)
class Node(Model):
    """A neural ODE: an encoder, a projector, and a latent state that moves in continuous time."""

    longitudinal: ClassVar = True
    sees: ClassVar = True

    cell: Annotated[
        Literal["none", "rnn", "gru", "lstm"],
        "`rnn`, `gru` or `lstm` reads every visit so far; `none` starts from the last.",
    ] = "none"
    ode: Annotated[bool, "`false` is the head without time."] = True
    latent: Annotated[int, Ge(1), "The state's size."] = 16
    width: Annotated[
        int, Ge(1), "Hidden units of the table's encoder, the projector and the field."
    ] = 32
    history: Annotated[
        Annotated[int, Ge(1)] | None, "The most visits a cell reads. Default: all."
    ] = None
    skip: Annotated[bool, "Add a linear path from the table's inputs to the outputs."] = True
    clock: Annotated[bool, "Let the field depend on the time since the first visit."] = False
    encoder: Encoder = "cnn"
    pretrained: Pretrained = False
    frozen: Frozen = False
    solver: Annotated[Literal["rk4", "dopri5"], "`rk4`, or torchdiffeq's `dopri5`."] = "rk4"
    step: Annotated[float, Gt(0), "For `rk4`: the longest step, in typical gaps."] = 0.5
    tolerance: Annotated[float, Gt(0), "For `dopri5`: each row's relative error a step."] = 1e-3
    adjoint: Annotated[bool, "For `dopri5`: gradients by the adjoint method."] = False
    max_steps: Annotated[int, Ge(1), "For one interval."] = 1000
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        if self.adjoint and self.solver != "dopri5":
            raise ValueError('adjoint needs solver = "dopri5"')

    def build(self, shape: Shape) -> nn.Module:
        from wardround.models.node.module import NeuralODE

        return NeuralODE(self, shape)


@dataclass(frozen=True)
class Siamese(Model):
    """One encoder of an item's image and columns, under a class head and a severity head."""

    sees: ClassVar = True

    width: Annotated[int, Ge(1), "Hidden units for the columns, which the heads also read."] = 16
    encoder: Encoder = "cnn"
    pretrained: Pretrained = False
    frozen: Frozen = False
    precision: Precision = "auto"

    def build(self, shape: Shape) -> nn.Module:
        from wardround.models.siamese.module import SiameseNetwork

        return SiameseNetwork(self, shape)


@dataclass(frozen=True)
class Progressive(Model):
    """Blocks that grow in each cycle: a branch for each form, merge layers, and an output layer."""

    blocks: ClassVar = True
    values_per_pixel: ClassVar = 32

    growth: Annotated[
        float, Ge(0), Le(16), "New blocks' width, as a share of the first ones'. 0 adds none."
    ] = 0.5
    earlier: Annotated[
        Literal["fused", "free", "frozen"],
        "Earlier blocks learn on (`free`), also read the new ones (`fused`), or are `frozen`.",
    ] = "fused"
    output: Annotated[
        Literal["carried", "regenerated"], "The output layer is `carried` over, or `regenerated`."
    ] = "carried"
    hidden: Annotated[Widths, "The layers of a branch for columns."] = (16,)
    merge: Annotated[Widths | None, "The merge layers. Default: `[32]` with several forms."] = None
    activation: Annotated[Literal["relu", "tanh"], "Of both of those."] = "relu"
    skip: Annotated[bool, "Let the output layer read the columns too."] = True
    encoder: Annotated[
        Literal["convnet", "densenet"], "For images and volumes: `convnet` or `densenet`."
    ] = "convnet"
    channels: Annotated[Widths, MinLen(1), "The ConvNet's convolutions."] = (32, 32, 64, 64)
    flat: Annotated[int, Ge(1), "The units of the ConvNet's flat layer."] = 512
    depths: Annotated[Widths, MinLen(1), "The layers in each of the DenseNet's dense blocks."] = (
        6,
        12,
        32,
        32,
    )
    growth_rate: Annotated[int, Ge(1), "The channels that each of those layers adds."] = 32
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        if not self.growth and self.earlier != "fused":
            raise ValueError('without growth there are no earlier blocks; leave earlier = "fused"')

    def build(self, shape: Shape) -> nn.Module:
        from wardround.models.progressive.module import BlockNetwork

        return BlockNetwork(self, shape)

    def grown(self, shape: Shape) -> Any:
        from wardround.models.progressive.blueprint import Blueprint
        from wardround.models.progressive.branches import plan_layers

        how = self.growth, self.earlier, self.output == "regenerated"
        return Blueprint.restore(shape.blueprint).grown(plan_layers(self, shape), *how).facts()

    def without(self, shape: Shape, units: Collection[int]) -> Any:
        from wardround.models.progressive.blueprint import Blueprint

        return Blueprint.restore(shape.blueprint).without(units).facts()
