"""The patients' visits and their images, which a longitudinal model reads besides its batch."""

from dataclasses import dataclass

from torch import Tensor

from wardround.learning.devices import sent
from wardround.learning.inputs.gallery import Gallery


@dataclass(frozen=True)
class Timeline:
    """Visits in order, series by series. Times are in typical gaps.

    Only `inputs` is on the device. The rest decides shapes and loops, and stays on the host.
    """

    inputs: Tensor
    """As for a forecast from the visit, but without the time ahead."""
    depth: Tensor
    """How many earlier visits a model may read."""
    elapsed: Tensor
    """Since the series began."""
    gap: Tensor
    """Since the visit before."""
    picture: Tensor
    """The visit's place in the gallery, or -1."""
    gallery: Gallery | None

    def read(self, visits: Tensor) -> Tensor:
        """These visits' inputs."""
        return self.inputs[sent(visits, self.inputs.device)]
