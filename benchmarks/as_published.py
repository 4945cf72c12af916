"""The conventions of the published runs that differ from ours, as plug-ins for split_mnist.py."""

from dataclasses import dataclass

from wardround import Strategy
from wardround_strategies.continual.lwf import LwF
from wardround_strategies.continual.mas import MAS


@dataclass(frozen=True)
class GradientMAS(MAS):
    """The penalty's gradient goes through Adam, where ours is a proximal step."""

    regularise = Strategy.regularise

    def correct(self, site, weights, gradient):
        if "importance" in site.shared:
            away = weights - site.shared["anchor"]
            gradient.addcmul_(site.shared["importance"], away, value=2 * self.strength)


@dataclass(frozen=True)
class RisingLwF(LwF):
    """The old stages weigh as many times as there are of them, where our weight is constant."""

    def loss(self, site, batch, outputs):
        return (site.stage - 1) * super().loss(site, batch, outputs)
