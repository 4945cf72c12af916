"""The head that reads a table's terms and each form's image features."""

from torch import Tensor, nn

from wardround.learning.inputs.batch import Batch
from wardround.learning.layers import Dense
from wardround.learning.model import Meaning
from wardround.models import Analytic, Shape, Traits
from wardround.models.analytic.features import ImageFeatures
from wardround.models.basis.module import BasisModule


class AnalyticModule(nn.Module):
    """The outputs of `basis`, plus a linear function of the images' fixed features."""

    def __init__(self, options: Analytic, shape: Shape) -> None:
        super().__init__()
        self.features = ImageFeatures(options, shape.pictures)
        self.table = BasisModule(shape, True, True)
        self.images = Dense(len(self.features.families), shape.outputs, gain=0, bias=False)

    def forward(self, batch: Batch | Tensor) -> Tensor:
        outputs: Tensor = self.table(batch.inputs if isinstance(batch, Batch) else batch)
        if isinstance(batch, Batch) and batch.pictures is not None:
            outputs = outputs + self.images(self.features(batch.galleries, batch.pictures))
        return outputs

    def traits(self) -> Traits:
        images = [self.images] if self.features.families else []
        return Traits([*self.table.traits().head, *images], terms=self)

    def meanings(self) -> list[Meaning]:
        return self.table.meanings() + [(family, ()) for family in self.features.families]
