"""Chooses what `prune` cuts: the smallest weights, the weakest units, or enough for a budget."""

import bisect
import math
from collections.abc import Collection
from dataclasses import replace

import torch
from torch import Tensor

from wardround.errors import InputError
from wardround.learning.network import Network
from wardround.learning.units import Units
from wardround.strategy import Editor

AUTO_BUDGET = 2
"""Times the size of a model that is new."""


def groups(network: Network, scope: str) -> list[list[str]]:
    """The groups that are pruned together: a block model's blocks, or another model's matrices."""
    grouped: dict[str, list[str]] = {}
    if blocks := network.traits.blocks:
        homes = {name: own.get(scope, "") for name, own in blocks.homes.items()}
    else:
        matrices = (name for name, shape in network.layout.shapes.items() if len(shape) > 1)
        homes = {name: name * (scope == "layer") for name in matrices}
    for name, home in homes.items():
        grouped.setdefault(home, []).append(name)
    return list(grouped.values())


def smallest_weights(model: Editor, group: Collection[str], share: float, scope: str) -> Tensor:
    """A flat mask of the smallest `share` of the group's connections. Biases and norms stay."""
    network = model.network
    open_ = torch.zeros_like(model.pruned)
    for name, part in network.layout.split(open_).items():
        block = name.split(".")[1] if network.traits.blocks else name
        part.fill_(part.dim() > 1 and block in group)
    places = (open_ & ~model.pruned & ~network.frozen_mask()).nonzero()[:, 0]
    count = min(math.ceil(share * len(places)), max(len(places) - 1, 0))
    smallest = model.weights[places].abs().topk(count, largest=False, sorted=False).indices
    return torch.zeros_like(open_).index_fill_(0, places[smallest], True)


def weakest_units(model: Editor, group: Collection[str], share: float, scope: str) -> Tensor:
    """A flat mask of the weakest `share` of the group's units, in each layer or across them."""
    ranking = Ranking(model)
    layers = [
        places[torch.tensor([ranking.units.groups[i] in group for i in places.tolist()]).bool()]
        for places in ranking.layers.values()
    ]
    if scope == "global":
        every = torch.cat([torch.zeros(0).long(), *layers])
        layers = [every[ranking.strength[every].argsort(stable=True)]]
    chosen = torch.zeros(len(ranking.strength), dtype=torch.bool)
    for places in layers:
        chosen[places[: math.ceil(share * len(places))]] = True
    return ranking.units.touching(chosen)


def towards_budget(model: Editor, budget: int | str, share: float) -> bool:
    """Removes up to about twice `share` of the weights, if the model is over its budget.

    Every layer is capped at one multiple of its first width. The model keeps its proportions,
    and so its speed; a branch that validation has cut further leaves more for the others.
    """
    most = budget if isinstance(budget, int) else AUTO_BUDGET * _new_size(model)
    model.compact()
    if len(model.weights) <= most:
        return False
    ranking, goal = Ranking(model), max(most, (1 - share) ** 2 * len(model.weights))
    caps = sorted({n / w for x, w in ranking.widths.items() for n in range(ranking.alive[x])})

    def beyond(cap: float) -> Tensor:
        chosen = torch.zeros(len(ranking.strength), dtype=torch.bool)
        for layer, width in ranking.widths.items():
            excess = max(ranking.alive[layer] - round(cap * width), 0)
            chosen[ranking.layers[layer][:excess]] = True
        return chosen

    if (least := ranking.units.size_without(beyond(0))) > most and not model.network.frozen:
        raise InputError(f"'prune': the model needs at least {least:,} weights. Raise its budget.")
    if least > most:
        raise InputError(
            f"'prune': the frozen blocks have filled the budget, and {least:,} weights cannot be "
            'pruned. Raise the budget, or set model.earlier = "fused".'
        )
    fits = bisect.bisect(caps, goal, key=lambda cap: ranking.units.size_without(beyond(cap)))
    model.prune(ranking.units.touching(beyond(caps[max(fits - 1, 0)])))
    model.compact()
    return True


class Ranking:
    """Ranks units by strength: the norm of what enters one times the norm of what leaves it."""

    def __init__(self, model: Editor) -> None:
        blocks, squares = model.network.traits.blocks, model.weights.square()
        assert blocks
        self.units = units = Units(model.network.layout)
        entering = units.incoming(squares).where(torch.from_numpy(units.ids >= 0), 1)
        self.strength = (entering * units.outgoing(squares)).sqrt()
        """As a multiple of its layer's mean."""
        self.layers: dict[str, Tensor] = {}
        """Each layer's units that may go, the weakest first. One always stays."""
        self.alive: dict[str, int] = {}
        living, fixed = ~units.dead(model.pruned), units.touched(model.network.frozen_mask())
        homes = [blocks.homes[group]["layer"] for group in units.groups]
        members: dict[str, list[int]] = {}
        for place in living.nonzero()[:, 0].tolist():
            members.setdefault(homes[place], []).append(place)
        for layer, own in members.items():
            places = torch.tensor(own)
            self.strength[places] /= self.strength[places].mean().clamp(min=1e-300)
            places = places[self.strength[places].argsort(stable=True)]
            self.layers[layer], self.alive[layer] = places[~fixed[places]][: len(own) - 1], len(own)
        self.widths = {name: width for name in members if (width := blocks.widths[name])}
        """The layers' first widths. A form's columns have none."""


def _new_size(model: Editor) -> int:
    options, shape = model.network.model, replace(model.network.shape, blueprint=None)
    with torch.device("meta"):
        module = options.build(replace(shape, blueprint=options.grown(shape)))
    return sum(parameter.numel() for parameter in module.parameters())
