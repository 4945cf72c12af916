"""Any Flower strategy as a study's way of merging. Flower loads only when one is used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from annotated_types import Ge, Lt

from wardround.models import Model
from wardround.strategy import Server, Strategy

if TYPE_CHECKING:
    from torch import Tensor

Faulty = Annotated[int, Ge(0), "How many sites may be faulty."]


@dataclass(frozen=True)
class Flower(Strategy):
    """A stock or third-party Flower strategy, of either of its APIs, merges the sites' weights.

    The study still chooses the sites and their training. The strategy's arrays and numbers are
    checkpointed; they start afresh when the model changes shape.
    """

    jobs: ClassVar = ("decide how the sites' weights merge",)

    strategy: Annotated[str, "A class in `flwr.serverapp.strategy`, or `module:Class`."] = "FedAvg"
    options: Annotated[dict[str, Any], "Its constructor's arguments."] = field(default_factory=dict)

    def parts(self, model: Model) -> list[Strategy]:
        from wardround_strategies.federated.flower_rounds import create

        create(self.strategy, self.options, [])
        return [self]

    def combine(self, server: Server, weights: Tensor, examples: Tensor) -> Tensor:
        from wardround_strategies.federated.flower_rounds import aggregate

        return aggregate(self.strategy, self.options, server, weights, examples.tolist())


@dataclass(frozen=True)
class Median(Strategy):
    """Flower's median of each weight, which a few faulty sites cannot move far."""

    def parts(self, model: Model) -> list[Strategy]:
        return [Flower("FedMedian")]


@dataclass(frozen=True)
class TrimmedMean(Strategy):
    """Flower's mean of each weight without its extremes."""

    share: Annotated[float, Ge(0), Lt(0.5), "Of the sites, cut off at each end."] = 0.2

    def parts(self, model: Model) -> list[Strategy]:
        return [Flower("FedTrimmedAvg", {"beta": self.share})]


@dataclass(frozen=True)
class Krum(Strategy):
    """Flower's Krum: the weights of the one site that is nearest to the others."""

    faulty: Faulty = 0

    def parts(self, model: Model) -> list[Strategy]:
        return [Flower("Krum", {"num_malicious_nodes": self.faulty})]


@dataclass(frozen=True)
class Bulyan(Strategy):
    """Flower's Bulyan: Krum and then a trimmed mean. It needs 4 * faulty + 3 sites."""

    faulty: Faulty = 0

    def parts(self, model: Model) -> list[Strategy]:
        return [Flower("Bulyan", {"num_malicious_nodes": self.faulty})]
