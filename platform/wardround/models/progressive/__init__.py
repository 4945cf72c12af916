"""The model `progressive`, which grows in blocks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from annotated_types import Ge, Le, MinLen

from wardround.learning.model import Model, Shape
from wardround.models.options import Precision, Widths
from wardround.models.progressive.blueprint import Blueprint

if TYPE_CHECKING:
    from wardround.models.progressive.module import BlockNetwork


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
    depths: Annotated[Widths, MinLen(1), "A DenseNet's layers in each block."] = (6, 12, 32, 32)
    growth_rate: Annotated[int, Ge(1), "The channels that each of those layers adds."] = 32
    precision: Precision = "auto"

    def __post_init__(self) -> None:
        if not self.growth and self.earlier != "fused":
            raise ValueError('without growth there are no earlier blocks; leave earlier = "fused"')

    @property
    def freezes(self) -> bool:
        return self.earlier == "frozen"

    @property
    def keeps_head(self) -> bool:
        return self.output == "carried"

    def build(self, shape: Shape) -> BlockNetwork:
        from wardround.models.progressive.module import BlockNetwork

        return BlockNetwork(self, shape)

    def grown(self, shape: Shape) -> Any:
        from wardround.models.progressive.branches import plan_layers

        how = self.growth, self.earlier, not self.keeps_head
        return Blueprint.restore(shape.blueprint).grown(plan_layers(self, shape), *how).facts()

    def without(self, shape: Shape, units: Collection[int]) -> Any:

        return Blueprint.restore(shape.blueprint).without(units).facts()
