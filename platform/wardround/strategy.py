"""The strategy contract: a frozen dataclass of options with optional hooks.

A strategy keeps nothing on `self`. Its state is three stores of tensors, which the engine
checkpoints: `shared` (written by the server, sent to the sites), `private` (server only) and
`local` (one per site). Weights are one flat vector; `layout` names its parts. When the model
changes shape, a stored tensor follows it if its last axis has that vector's length, or if it is
named by `along`. What is new is filled with zeros. One whose key starts with `_` never follows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from wardround.learning.training.penalties import Pull as Pull
from wardround.learning.training.penalties import Shrink as Shrink
from wardround.payloads import Store as Store

if TYPE_CHECKING:
    from numpy.random import Generator
    from torch import Tensor

    from wardround.learning.inputs.batch import Batch
    from wardround.learning.layout import Layout
    from wardround.learning.network import Network
    from wardround.models import Model
    from wardround.scoring.spread import Spread


def along(key: str, parameter: str, axis: int) -> str:
    """The key under which a stored tensor's last axis follows one axis of a parameter."""
    return f"{key}|{parameter}|{axis}"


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


class Editor(Protocol):
    """The model as it stands at the server. Strategies may change it in `prepare` and `extend`."""

    @property
    def network(self) -> Network: ...

    @property
    def weights(self) -> Tensor: ...

    @property
    def pruned(self) -> Tensor:
        """A flat mask of the weights that stay at zero."""

    def validate(self) -> Validation:
        """Asks the sites how the model does on the stage's validation examples."""

    def grow(self) -> None:
        """Makes room for new inputs and labels, and adds the blocks that the model asks for."""

    def prune(self, chosen: Tensor) -> None:
        """Sets the weights in a flat mask to zero for good, with any unit that they cut off."""

    def compact(self) -> None:
        """Removes the units that nothing reads. The outputs stay as they are."""

    def remember(self) -> None:
        """Notes the model and all strategies' stores, the sites' too, for `roll_back`."""

    def roll_back(self) -> None:
        """Returns to what `remember` noted, once."""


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
    fewest: int = field(default=0, kw_only=True)
    """The study's `privacy.min_patients`; 0 without that rule."""

    @property
    def layout(self) -> Layout:
        return self.network.layout


@dataclass
class Site(Moment):
    """What a hook sees at one site."""

    name: str
    share: float
    """The site's share of the stage's examples."""
    local: Store
    data: Batch
    """The site's training examples of this stage, encoded."""
    independence: Tensor
    """Per example, the share of an independent one that it is worth. A patient's same-visit
    examples in a stage are worth one together; a forecast, which starts afresh, is worth one."""
    random: Generator
    raw: Callable[[], Store]
    """`data` before encoding, as tensors with a row for each example, to keep some of."""
    encode: Callable[[Store], Batch]
    """Rows of those, encoded for the model as it is now."""
    widest: int
    """The side of the largest matrix that the privacy rule lets this site send."""
    scratch: dict[str, Any] = field(default_factory=dict)
    """Lasts from `start` to `report`."""
    joined: tuple[Batch, Tensor] | None = None
    """In `loss`: what `join` returned, and its outputs."""
    scored: bool = False
    """In `own`: whether the site is about to be scored, at a stage's end."""
    train: Callable[[Tensor, int, float], Tensor] = lambda weights, steps, rate: weights
    """In `summarise`: weights after so many steps on `data`, at a share of the learning rate."""
    rate: float = 0.0
    """The round's learning rate."""
    spread: Spread | None = None
    """In `summarise`, for scores: how large an error to expect of each example."""

    def sample(self, most: int) -> Batch:
        """Examples for a statistic that will leave the site. Under the privacy rule, all."""
        return self.data if self.fewest else self.data[self.draw(len(self.data), most)]

    def draw(self, count: int, most: int) -> Tensor:
        """Up to `most` different numbers below `count`, from the site's own random stream.

        They are on the host, from where a `Batch` takes rows without waiting for a GPU.
        """
        import torch

        return torch.from_numpy(self.random.choice(count, min(most, count), replace=False))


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
    log: Callable[[str, Any], None]
    """Notes a number under a name, for the report and for logged.csv."""
    attempt: int = 1
    """In `extend` and `consolidate`: which call this is, within the cycle or the stage."""


@dataclass(frozen=True)
class Strategy:
    """Override the hooks that you need. With none, it is FedAvg."""

    search: ClassVar[Mapping[str, Sequence[object]]] = {}
    """Options' values to try when a comparison has a budget but no grid; the default first."""
    jobs: ClassVar[tuple[str, ...]] = ()
    """What only one strategy of a method may do, as words to follow "would both"."""
    remembers: ClassVar = False
    """Whether sites keep old examples for it."""

    def parts(self, model: Model) -> Sequence[Strategy]:
        """A recipe's strategies. Raise `InputError` for a model that does not suit."""
        return [self]

    def regularise(self, moment: Moment) -> Iterable[Pull | Shrink]:
        """Both sides, each round: terms added to the mean loss, which are stable at any size."""
        return ()

    def own(self, site: Site, model: Store) -> None:
        """Site, before any work: change its copy of the named weights and buffers, in place."""

    def start(self, site: Site) -> None:
        """Site, before each round's steps."""

    def join(self, site: Site) -> Batch | None:
        """Site, each step: more examples to go through the model, for `loss` to use."""
        return None

    def loss(self, site: Site, batch: Batch, outputs: Tensor) -> Tensor | float:
        """Site, each step: a term added to the mean loss. It is for one site at a time."""
        return 0.0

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


def call(strategy: Strategy, hook: str, moment: Moment, *arguments: Any) -> Any:
    """A hook's result. An exception keeps its own traceback, and learns where it happened."""
    version = moment.weights._version
    try:
        result = getattr(strategy, hook)(moment, *arguments)
        result = list(result) if hook == "regularise" else result
        if moment.weights._version != version:
            raise RuntimeError("The hook changed the shared weights in place. Change a copy.")
        if hook in ("report", "summarise") and not (
            isinstance(result, dict) and all(hasattr(x, "dim") for x in result.values())
        ):
            raise TypeError("The hook should return a dict of tensors, which may be empty.")
        if hook == "update" and getattr(result, "shape", None) != moment.weights.shape:
            raise TypeError("The hook should return a tensor shaped like the weights.")
    except Exception as error:
        place = f" at site '{moment.name}'" if isinstance(moment, Site) else ""
        when = f"stage {moment.stage}, round {moment.round}"
        error.add_note(f"In {type(strategy).__name__}.{hook}{place}, {when}.")
        raise
    return result


def clash(method: Sequence[Strategy]) -> str | None:
    """Why these strategies make no sense together, if they do not."""
    taken: dict[str, Strategy] = {}
    for strategy in method:
        merges = ["decide how the sites' weights merge"] * overrides(strategy, "combine")
        for job in sorted({*strategy.jobs, *merges}):
            if job in taken:
                names = " and ".join(type(x).__name__ for x in (taken[job], strategy))
                return f"{names} would both {job}. Choose one."
            taken[job] = strategy
    return None
