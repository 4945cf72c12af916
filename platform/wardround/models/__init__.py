"""The model contract and the built-in families. Torch loads only when a model is built."""

from wardround.learning.model import Blocks, Model, Shape, Traits
from wardround.models.analytic import Analytic
from wardround.models.basis import Basis, Linear
from wardround.models.mlp import MLP
from wardround.models.node import Node
from wardround.models.progressive import Progressive
from wardround.models.siamese import Siamese

__all__ = ["MLP", "Analytic", "Basis", "Linear", "Node", "Progressive", "Siamese"]
__all__ += ["Blocks", "Model", "Shape", "Traits"]
