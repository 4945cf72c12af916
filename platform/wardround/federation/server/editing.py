"""Changes to the model's shape and masks, with everything that must follow them."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from wardround.examples.arrays import Columns
from wardround.examples.encoder import build_network
from wardround.federation.server import evaluation
from wardround.federation.server.federation import Federation
from wardround.learning.layout import Layout
from wardround.learning.network import Network
from wardround.learning.units import Units
from wardround.payloads import Payload, under, within
from wardround.strategy import Validation
from wardround.study import Study


class Editor:
    """The model as it stands. Strategies may change it in `prepare` and `extend`."""

    def __init__(self, study: Study, columns: Columns, federation: Federation) -> None:
        self.options, self._seed, self._columns = study.architecture(), study.seed, columns
        self._federation, self._state = federation, federation.state
        self._built: tuple[object, object, Network] | None = None

    @property
    def network(self) -> Network:
        state, built = self._state, self._built
        if built is None or built[0] is not state.encoding or built[1] is not state.blueprint:
            parts = state.encoding, self._columns, self._seed, state.blueprint
            network = build_network(self.options, *parts)
            built = self._built = state.encoding, state.blueprint, network
        return built[2]

    @property
    def weights(self) -> Tensor:
        return self._state.weights

    @property
    def pruned(self) -> Tensor:
        """A flat mask of the weights that stay at zero."""
        pruned = self._state.pruned
        return torch.zeros_like(self.weights, dtype=torch.bool) if pruned is None else pruned

    def validate(self) -> Validation:
        """Asks the sites how the model does on the stage's validation examples."""
        return evaluation.validate(self._federation)

    def grow(self) -> None:
        """Makes room for new inputs and labels, and adds the blocks that the model asks for."""
        state = self._state
        self._reshape(self.options.grown(state.encoding.shape(self._columns, state.blueprint)))

    def prune(self, chosen: Tensor) -> None:
        """Sets the weights in a flat mask to zero for good, with any unit that they cut off."""
        state, frozen = self._state, self.network.frozen_mask()
        state.pruned = Units(self.network.layout).by_proxy(self.pruned | (chosen & ~frozen), frozen)
        state.weights = state.weights.masked_fill(state.pruned, 0)

    def compact(self) -> None:
        """Removes the units that nothing reads. The outputs stay as they are."""
        network, units = self.network, Units(self.network.layout)
        dead = units.dead(self.pruned) & ~units.touched(network.frozen_mask())
        if dead.any():
            self._reshape(self.options.without(network.shape, {*units.ids[dead.numpy()].tolist()}))

    def remember(self) -> None:
        """Notes the model and all strategies' stores, the sites' too, for `roll_back`."""
        state = self._state
        assert state.layout
        tensors = {"weights": state.weights, "pruned": self.pruned} | under(
            "buffers", state.buffers
        )
        for part, store in enumerate([*state.shared, *state.private]):
            tensors |= under(f"stores/{part}", copy.deepcopy(store))
        facts = {"blueprint": state.blueprint, "layout": state.layout.facts()}
        state.remembered, state.trial = Payload(facts, tensors), state.trial + 1

    def roll_back(self) -> None:
        """Returns to what `remember` noted, once."""
        state = self._state
        facts, tensors = state.remembered.facts, state.remembered.tensors
        state.weights, state.buffers = tensors["weights"], within("buffers", tensors)
        state.pruned = tensors["pruned"] if tensors["pruned"].any() else None
        if facts["blueprint"] != state.blueprint:
            state.blueprint = facts["blueprint"]
        state.layout = Layout(**facts["layout"])
        for part, store in enumerate([*state.shared, *state.private]):
            _refill(store, within(f"stores/{part}", tensors))
        state.remembered, state.undone = Payload(), [*state.undone, state.trial]
        state.trial += 1

    def _reshape(self, blueprint: Any) -> None:
        state = self._state
        state.blueprint = blueprint
        old, network = state.layout, self.network
        layout, buffers = network.layout, network.buffers()
        if old is None:
            state.weights = network.first_weights
        elif old != layout:
            state.weights = layout.carry(state.weights, old)
            if blueprint is not None:
                _start_new_units(layout, old, state.weights, network.first_weights)
            if state.pruned is not None:
                pruned = layout.carry(state.pruned, old)
                state.pruned = pruned if pruned.any() else None
            for store in *state.shared, *state.private:
                _refill(store, layout.follow(store, old))
        if old is not None:
            now, before = layout.of(buffers), old.of(state.buffers)
            for name in buffers.keys() & state.buffers.keys():
                had = now.moved(
                    name, torch.ones_like(state.buffers[name], dtype=torch.bool), before
                )
                buffers[name] = now.moved(name, state.buffers[name], before).where(
                    had, buffers[name]
                )
        state.layout, state.buffers = layout, buffers


def _start_new_units(layout: Layout, old: Layout, weights: Tensor, fresh: Tensor) -> None:
    """New units get random weights. Old ones read them with zeros, and so do not notice them."""
    random = layout.split(fresh)
    for name, part in layout.split(weights).items():
        if name not in old.shapes:
            part.copy_(random[name])
        elif layout.ids(name, 0) is not None:
            new = torch.from_numpy(layout.sources(name, 0, old) < 0)
            part[new] = random[name][new]


def _refill(store: dict[str, Tensor], contents: Mapping[str, Tensor]) -> None:
    """In place, since a hook may be holding the store."""
    store.clear()
    store.update(contents)
