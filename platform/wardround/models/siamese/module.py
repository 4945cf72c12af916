"""One encoder for each item, and a linear layer that holds the heads."""

import torch
from torch import Tensor, nn

from wardround.learning.inputs.batch import Batch
from wardround.learning.layers import Dense
from wardround.models import Shape, Siamese, Traits
from wardround.models.image_encoders import ImageEncoder


class SiameseNetwork(nn.Module):
    """Encodes items and applies the heads. A pair's two items are simply two rows of the batch."""

    def __init__(self, options: Siamese, shape: Shape) -> None:
        super().__init__()
        self.vision = None
        for _, side, _ in shape.pictures.values():
            self.vision = ImageEncoder(options, side)
        self.table = Dense(shape.inputs, options.width)
        width = (self.vision.width if self.vision else 0) + options.width
        self.heads = Dense(width + shape.inputs, shape.outputs, gain=0)

    def traits(self) -> Traits:
        return Traits([self.heads], stacks=self.vision is None)

    def forward(self, batch: Batch | Tensor) -> Tensor:
        inputs = batch.inputs if isinstance(batch, Batch) else batch
        parts = [self.table(inputs).tanh(), inputs]
        if self.vision and isinstance(batch, Batch) and batch.pictures is not None:
            parts.insert(0, self.vision(batch.galleries[0], batch.pictures[:, 0]))
        outputs: Tensor = self.heads(torch.cat(parts, -1))
        return outputs
