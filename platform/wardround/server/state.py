"""Everything that the server needs to carry on from any round."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from wardround.learning.layout import Layout
from wardround.parcels import Parcel, under, within
from wardround.scenario.encoding import Encoding
from wardround.scenario.examples import Columns
from wardround.scoring.metrics import Scores
from wardround.strategy import Store

_STORES = ("buffers", "intervals", "target", "best")
_FACTS = (
    "stage",
    "round",
    "counts",
    "pairs",
    "lead",
    "diversity",
    "sharpness",
    "first_loss",
    "curve",
    "sent",
    "received",
)


@dataclass
class State:
    """The server's state. `stage` is the one in hand, and `round` counts its finished rounds."""

    encoding: Encoding
    shared: list[Store]
    private: list[Store]
    stage: int = 1
    round: int = 0
    layout: Layout | None = None
    """None until a stage has had training examples."""
    weights: Tensor = field(default_factory=lambda: torch.zeros(0))
    buffers: Store = field(default_factory=dict)
    intervals: Store = field(default_factory=dict)
    """For scores: `errors`, the sums behind their `Spread`; and `half_widths`, in the table's
    units, of an interval of average spread."""
    counts: list[int] = field(default_factory=list)
    """Each site's training examples in this stage."""
    pairs: list[int] = field(default_factory=list)
    """And its pairs of visits."""
    lead: int = 0
    """How many of this stage's rounds pre-train."""
    target: Store = field(default_factory=dict)
    """While BYOL pre-trains: the moving average of the weights."""
    diversity: list[float] = field(default_factory=list)
    """After pre-training: the variance of the states' directions, and their dimensions."""
    best: Store = field(default_factory=dict)
    """With `keep_best`: the stage's lowest validation loss, and its weights and buffers."""
    sharpness: float = 0.0
    first_loss: float = 0.0
    """The largest loss of this stage's first batches, against which divergence is judged."""
    curve: list[dict[str, Any]] = field(default_factory=list)
    scores: dict[int, Scores] = field(default_factory=dict)
    sent: int = 0
    received: int = 0

    @classmethod
    def blank(cls, columns: Columns, strategies: int) -> "State":
        shared, private = ([dict[str, Tensor]() for _ in range(strategies)] for _ in range(2))
        return cls(Encoding.blank(columns), shared, private)

    def forget(self) -> None:
        """Drops all that was learned, apart from the encoding."""
        self.layout, self.buffers, self.intervals = None, {}, {}
        for store in *self.shared, *self.private:
            store.clear()

    def parcel(self) -> Parcel:
        facts = {name: getattr(self, name) for name in _FACTS}
        facts |= {"layout": self.layout and self.layout.shapes, "strategies": len(self.shared)}
        facts["scores"] = [(stage, list(scores)) for stage, scores in self.scores.items()]
        tensors = {"weights": self.weights}
        for name in _STORES:
            tensors |= under(name, getattr(self, name))
        for part, (shared, private) in enumerate(zip(self.shared, self.private, strict=True)):
            tensors |= under(f"shared/{part}", shared) | under(f"private/{part}", private)
        for stage, scores in self.scores.items():
            tensors |= under(f"scores/{stage}", Parcel.of(scores).tensors)
        return Parcel(facts, tensors).including("encoding", Parcel.of(vars(self.encoding)))

    @classmethod
    def restore(cls, parcel: Parcel) -> "State":
        facts, tensors = parcel.facts, parcel.tensors
        kept: dict[str, Any] = {name: facts[name] for name in _FACTS}
        kept |= {name: within(name, tensors) for name in _STORES}
        parts = range(facts["strategies"])
        return cls(
            **kept,
            encoding=Encoding.restore(parcel["encoding"].parts()),
            shared=[within(f"shared/{part}", tensors) for part in parts],
            private=[within(f"private/{part}", tensors) for part in parts],
            layout=None if facts["layout"] is None else Layout(facts["layout"]),
            weights=tensors["weights"],
            scores={
                stage: {name: tensors[f"scores/{stage}/{name}"].numpy() for name in metrics}
                for stage, metrics in facts["scores"]
            },
        )
