"""The model `siamese`, for comparisons."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from annotated_types import Ge

from wardround.learning.model import Model, Shape
from wardround.models.options import Encoder, Frozen, Precision, Pretrained

if TYPE_CHECKING:
    from wardround.models.siamese.module import SiameseNetwork


@dataclass(frozen=True)
class Siamese(Model):
    """One encoder of an item's image and columns, under a class head and a severity head."""

    sees: ClassVar = True

    width: Annotated[int, Ge(1), "Hidden units for the columns, which the heads also read."] = 16
    encoder: Encoder = "cnn"
    pretrained: Pretrained = False
    frozen: Frozen = False
    precision: Precision = "auto"

    def build(self, shape: Shape) -> SiameseNetwork:
        from wardround.models.siamese.module import SiameseNetwork

        return SiameseNetwork(self, shape)
