"""The conventions of Hsu et al.'s code that differ from ours, as plug-ins for split_mnist.py."""

from dataclasses import dataclass

from torch import nn

from wardround import Model, Strategy
from wardround_strategies.continual.lwf import LwF
from wardround_strategies.continual.mas import MAS
from wardround_strategies.continual.si import SI


class TwoLogits(nn.Linear):
    def forward(self, x):
        return super().forward(x).diff()


@dataclass(frozen=True)
class TorchMLP(Model):
    """Torch's own first weights, which are smaller than ours, and random in the head too."""

    def build(self, shape):
        head = nn.Linear(400, shape.outputs) if shape.outputs > 1 else TwoLogits(400, 2)
        hidden = nn.Linear(shape.inputs, 400), nn.ReLU(), nn.Linear(400, 400), nn.ReLU()
        return nn.Sequential(*hidden, head)


class ByGradient:
    """The penalty's gradient goes through Adam, where ours is a proximal step."""

    regularise = Strategy.regularise

    def correct(self, site, weights, gradient):
        super().correct(site, weights, gradient)
        if "importance" in site.shared:
            away = weights - site.shared["anchor"]
            gradient.addcmul_(site.shared["importance"], away, value=2 * self.strength)


@dataclass(frozen=True)
class GradientSI(ByGradient, SI): ...


@dataclass(frozen=True)
class GradientMAS(ByGradient, MAS): ...


@dataclass(frozen=True)
class RisingLwF(LwF):
    """The old stages weigh as many times as there are of them, where our weight is constant."""

    def loss(self, site, batch, outputs):
        return (site.stage - 1) * super().loss(site, batch, outputs)
