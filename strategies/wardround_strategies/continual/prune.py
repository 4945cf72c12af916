"""Pruning by the server, as in section 3.3.3 of the progressive learning paper."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from annotated_types import Ge, Gt, Lt

from wardround.errors import InputError
from wardround.models import Model
from wardround.strategy import More, Server, Strategy

NOTES = "group", "step", "best score"


@dataclass(frozen=True)
class Prune(Strategy):
    """After each cycle: prune, retrain, and repeat until validation worsens; then undo that step.

    A `budget` comes first, whatever validation says. With these defaults it is the paper's
    method, and the units that end up without a reader are then removed.
    """

    search: ClassVar = {"share": (0.1, 0.2, 0.3)}

    remove: Annotated[
        Literal["weights", "units"], "The smallest `weights`, or whole `units` of a block model."
    ] = "weights"
    scope: Annotated[
        Literal["global", "layer", "branch"],
        "`global`: all at once. `layer`: each in turn, a rising share. `branch`: each in turn.",
    ] = "global"
    share: Annotated[float, Gt(0), Lt(1), "Of what is left, at each step."] = 0.1
    rounds: Annotated[int, Ge(0), "Of retraining, after each step."] = 2
    rate: Annotated[float, Ge(0), "The share of the learning rate in those rounds."] = 0.1
    score: Annotated[
        Literal["loss", "mean-accuracy"],
        "The validation `loss` after retraining, or the paper's `mean-accuracy` over its rounds.",
    ] = "loss"
    tolerance: Annotated[float, Ge(0), "The share of the best score that may be lost."] = 0.0
    steps: Annotated[int, Ge(0), "The most steps in a cycle, for each layer or branch."] = 30
    fewest: Annotated[int, Ge(1), "With fewer validation examples, only the budget prunes."] = 1
    budget: Annotated[
        Annotated[int, Ge(1)] | Literal["auto"] | None,
        "The most weights that a block model keeps after a cycle. `auto`: twice a new model's.",
    ] = None
    compact: Annotated[bool, "Take a block model's pruned units out of it."] = True

    def __post_init__(self) -> None:
        if self.budget and not self.compact:
            raise ValueError("a budget needs compact = true")
        if self.score == "mean-accuracy" and not self.rounds:
            raise ValueError("mean-accuracy needs at least one round")

    def parts(self, model: Model) -> list[Strategy]:
        if (self.budget or self.remove == "units") and not model.blocks:
            raise InputError(
                "pruning units, or to a budget, needs the model 'progressive'. "
                "With growth = 0 it does not grow."
            )
        return [self]

    def extend(self, server: Server) -> More | None:
        from wardround_strategies.continual import prune_choices as choices

        model, notes = server.model, server.private
        if server.attempt == 1:
            notes.clear()
        over = not notes and self.budget and choices.towards_budget(model, self.budget, self.share)
        if over or ((score := self._score(server)) is not None and self._search(server, score)):
            return More(self.rounds, self.rate)
        if self.compact:
            model.compact()
        return None

    def _search(self, server: Server, score: float) -> bool:
        """Judges the last step, and takes the next if there is one."""
        from wardround_strategies.continual import prune_choices as choices

        model, notes = server.model, server.private
        group, step, best = (notes[x].item() for x in NOTES) if notes else (0, 0, score)
        if score > best + self.tolerance * abs(best):
            model.roll_back()
            group, step, score = group + 1, 0, best
        choose = choices.smallest_weights if self.remove == "weights" else choices.weakest_units
        groups = list(enumerate(choices.groups(model.network, self.scope)))
        for place, members in groups[int(group) :]:
            step *= place == group
            # A share that rises by equal steps of the whole is this much of what is left.
            rising = self.share / max(1 - step * self.share, self.share)
            share = rising if self.scope == "layer" else self.share
            if step < self.steps and (chosen := choose(model, members, share, self.scope)).any():
                model.remember()
                model.prune(chosen)
                found = server.weights[:0].double().new_tensor([place, step + 1, min(best, score)])
                notes.update(zip(NOTES, found, strict=True))
                return True
        return False

    def _score(self, server: Server) -> float | None:
        """The validation score, where lower is better; None with too little to judge by."""
        found = server.model.validate()
        if found.examples < self.fewest or self.score == "loss":
            return found.loss if found.examples >= self.fewest else None
        if found.accuracy is None:
            raise InputError("'prune': scores have no accuracy. Set its score = \"loss\".")
        recent = [point["accuracy"] for point in server.history[-self.rounds :]]
        return -float(sum(recent)) / len(recent)
