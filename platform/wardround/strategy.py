"""The strategy contract: a frozen dataclass of options with optional hooks.

A strategy keeps nothing on `self`. Its state is three stores of tensors, which the engine
checkpoints: `shared` (written by the server, sent to the sites), `private` (server only) and
`local` (one per site). Weights are one flat vector; `layout` names its parts. When the model
changes shape, a stored tensor follows it if its last axis has that vector's length, or if it is
named by `layout.along`. What is new is filled with zeros.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor

    from wardround.learning.layout import Layout
    from wardround.learning.network import Network
    from wardround.learning.objectives import Batch
    from wardround.learning.spread import Spread
    from wardround.models import Model
    from wardround.server.editing import Editor

Store: TypeAlias = dict[str, "Tensor"]


@dataclass(frozen=True)
class Pull:
    """The term `sum(strength * (weights - centre) ** 2) / 2`, taken by proximal steps."""

    strength: Tensor | float
    centre: Tensor


@dataclass(frozen=True)
class Shrink:
    """The terms `l1 * |W|_1 + l21 * |W|_2,1` on every weight matrix, thresholded by the server."""

    l1: float = 0.0
    l21: float = 0.0


@dataclass(frozen=True)
class Revision:
    """Weights that replace the stage's last. With `again`, the sites then summarise anew."""

    weights: Tensor
    again: bool = False


@dataclass(frozen=True)
class More:
    """Further rounds, at a constant share of the study's learning rate."""

    rounds: int
    rate: float = 1.0


@dataclass(frozen=True)
class Validation:
    """Means over the stage's validation examples; None without any. Scores have no accuracy."""

    examples: int
    loss: float | None
    accuracy: float | None


@dataclass
class Moment:
    """What both sides know. Stages and rounds count from 1."""

    stage: int
    stages: int
    """The most stages that the study declares."""
    round: int
    examples: int
    """Training examples in this stage, over all sites."""
    network: Network
    weights: Tensor
    """The aggregated weights. Do not change them in place."""
    shared: Store

    @property
    def layout(self) -> Layout:
        return self.network.layout


@dataclass
class Site(Moment):
    """What a hook sees at one site."""

    name: str
    local: Store
    data: Batch
    """The site's training examples of this stage, encoded."""
    independence: Tensor
    """Per example, the share of an independent one that it is worth. A patient's same-visit
    examples in a stage are worth one together; a forecast, which starts afresh, is worth one."""
    random: Generator
    rate: float = 0.0
    """The round's learning rate."""
    spread: Spread | None = None
    """In `summarise`, for scores: how large an error to expect of each example."""


@dataclass
class Server(Moment):
    """What a hook sees at the server."""

    private: Store
    sites: Mapping[str, int]
    """The sites that have training examples in this stage, and how many."""
    random: Generator
    model: Editor
    """Grows, prunes and rolls back. After a change, read the weights and the network from it."""
    history: Sequence[Mapping[str, Any]]
    """The cycle's rounds so far: `loss`, `validation_loss` and, for labels, `accuracy`."""
    attempt: int = 1
    """In `extend` and `consolidate`: which call this is, within the cycle or the stage."""


@dataclass(frozen=True)
class Strategy:
    """Override the hooks that you need. With none, it is FedAvg."""

    search: ClassVar[Mapping[str, Sequence[object]]] = {}
    """Options' values to try when a comparison has a budget but no grid; the default first."""

    def parts(self, model: Model) -> Sequence[Strategy]:
        """A recipe's strategies. Raise `InputError` for a model that does not suit."""
        return [self]

    def regularise(self, moment: Moment) -> Iterable[Pull | Shrink]:
        """Both sides, each round: terms added to the mean loss, which are stable at any size."""
        return ()

    def penalty(self, site: Site, weights: Tensor) -> Tensor | float:
        """Site, each step: any other term added to the mean loss, differentiated by autograd."""
        return 0.0

    def correct(self, site: Site, weights: Tensor, gradient: Tensor) -> None:
        """Site, each step: change the flat gradient in place."""

    def report(self, site: Site, weights: Tensor) -> Store:
        """Site, after each round's steps: tensors that `update` gets, summed over sites."""
        return {}

    def summarise(self, site: Site) -> Store:
        """Site, after a stage's last round: tensors that `consolidate` gets, summed over sites."""
        return {}

    def prepare(self, server: Server) -> None:
        """Server, before a cycle's first supervised round."""

    def select(self, server: Server, sites: Sequence[str]) -> Sequence[str]:
        """Server, each round: which of these sites train."""
        return sites

    def combine(self, server: Server, weights: Tensor, examples: Tensor) -> Tensor | None:
        """Server, each round: merge `[sites, weights]` otherwise than by their weighted mean."""
        return None

    def update(self, server: Server, merged: Tensor, reports: Store) -> Tensor:
        """Server, each round: the next weights, given the merged ones and `server.weights`."""
        return merged

    def stop(self, server: Server) -> bool:
        """Server, after each of the study's rounds: whether to skip the rest of the cycle's."""
        return False

    def extend(self, server: Server) -> More | None:
        """Server, when a cycle's rounds are over, and again after any that it asks for."""
        return None

    def consolidate(self, server: Server, summaries: Store) -> Revision | None:
        """Server, at a stage's end: keep what later stages need."""
        return None


def overrides(strategy: Strategy, hook: str) -> bool:
    """Whether the strategy has its own version of a hook; unused hooks cost nothing."""
    return getattr(type(strategy), hook) is not getattr(Strategy, hook)
