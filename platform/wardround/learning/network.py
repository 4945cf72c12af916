"""A torch module and its objective, as a function of flat weights."""

import copy
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from wardround import seeds
from wardround.errors import HookError, suggest
from wardround.learning.head import Head
from wardround.learning.inputs.batch import Batch, whole_batch
from wardround.learning.layers import Dense
from wardround.learning.layout import Layout
from wardround.learning.losses.objective import Objective
from wardround.learning.model import Model, Shape

Loss = Callable[[Batch, Tensor], Tensor]
FORWARD_VALUES = 2**24
"""Inputs that go through the module at once when nothing is learned."""


@contextmanager
def seeded(device: torch.device, *name: object) -> Iterator[None]:
    """Seeds torch's generators for the block, and gives the caller's state back afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seeds.key(*name))
        if gpus:
            torch.cuda.manual_seed(seeds.key(*name))
        yield


class Network:
    """A module and its objective. Its parameters are views of the flat weights bound last."""

    def __init__(
        self, model: Model, shape: Shape, objective: Objective, seed: int, device: torch.device
    ) -> None:
        # Each blueprint has its own stream, or a new block would start as a copy of an old one.
        plan = [] if shape.blueprint is None else [json.dumps(shape.blueprint)]
        with seeded(torch.device("cpu"), seed, "first weights", *plan):
            self.module = model.build(shape).to(device)
        self.model, self.shape, self.objective, self.device = model, shape, objective, device
        self._loss: Loss | None = None
        self._solved: Head | None = None
        self.traits = model.traits(self.module)
        self.stacks, blocks = self.traits.stacks, self.traits.blocks
        self.dense = [layer for layer in self.module.modules() if type(layer) is Dense]
        """The layers whose gradients the trainer adds in place."""
        learned = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        self._head = [layer for layer in self.traits.head if layer is not None]
        prefixes = self.head_prefixes
        self.head_parameters = [x for start in prefixes for x in learned if x.startswith(start)]
        readers = [x for start in prefixes if (x := f"{start}weight") in learned]
        shapes = {name: p.shape for name, p in learned.items()}
        units = (blocks.axes, blocks.units) if blocks else ({}, {})
        self.layout = Layout(shapes, *units, shape.labels, readers)
        self.frozen = blocks.frozen if blocks else set()
        """The names of the parameters and buffers that must not change."""
        self.first_weights = self.layout.join(learned)
        names = {id(parameter): place for place, parameter in enumerate(learned.values())}
        self._bound: list[list[Tensor]] = [[*learned.values()]]  # Copies share the outer list.
        self._slots = [
            (module, attribute, names[id(parameter)])
            for module in self.module.modules()
            for attribute, parameter in module.named_parameters(recurse=False)
            if id(parameter) in names
        ]
        saved = self.module.state_dict()
        self._buffers = [name for name, _ in self.module.named_buffers() if name in saved]

    def bind(self, weights: Tensor) -> list[Tensor]:
        """Makes `[size]` or `[sites, size]` the parameters, without a copy; returns them."""
        return self._use([p.detach().requires_grad_() for p in self.layout.split(weights).values()])

    def resume_training(self, leaves: list[Tensor]) -> None:
        """Restores the bound weights and training mode, which a hook may have changed."""
        if self._bound[0] is not leaves:
            self._use(leaves)
            self.module.train()

    @property
    def leaves(self) -> list[Tensor]:
        """The parameters that are bound."""
        return self._bound[0]

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Lets a block bind and run the module as it likes, even within a step of training."""
        leaves, training = self.leaves, self.module.training
        tapes = [layer.tape for layer in self.dense]
        try:
            for layer in self.dense:
                vars(layer)["tape"] = None
            yield
        finally:
            for layer, tape in zip(self.dense, tapes, strict=True):
                vars(layer)["tape"] = tape
            if self.leaves is not leaves:
                self._use(leaves)
            if self.module.training != training:
                self.module.train(training)

    @contextmanager
    def evaluating(
        self, weights: Tensor, buffers: Mapping[str, Tensor] | None = None
    ) -> Iterator[None]:
        """Runs a block in evaluation mode under other weights and buffers, which learn nothing."""

        def swap(name: str, value: Tensor) -> Tensor:
            owner, _, attribute = name.rpartition(".")
            before = self.module.get_buffer(name)
            self.module.get_submodule(owner)._buffers[attribute] = value
            return before

        before = {name: swap(name, x) for name, x in (buffers or {}).items()}
        try:
            with self.aside():
                self._use([*self.layout.split(weights.detach()).values()])
                self.module.eval()
                yield
        finally:
            for name, x in before.items():
                swap(name, x)

    def _use(self, leaves: list[Tensor]) -> list[Tensor]:
        for module, attribute, place in self._slots:
            module._parameters[attribute] = leaves[place]  # type: ignore[assignment]
        self._bound[0] = leaves
        return leaves

    def frozen_mask(self) -> Tensor:
        """A flat mask that is True for the weights of frozen blocks."""
        return self.mask(self.layout.shapes.keys() & self.frozen)

    def mask(self, names: Iterable[str]) -> Tensor:
        """A flat mask that is True for the weights of these parameters."""
        names = {names} if isinstance(names, str) else {*names}
        for name in names - self.layout.shapes.keys():
            raise HookError(f"the model has no '{name}'. {suggest(name, self.layout.shapes)}")
        mask = torch.zeros(self.layout.size, dtype=torch.bool, device=self.device)
        for name, part in self.layout.split(mask).items():
            part.fill_(name in names)
        return mask

    def held(self, pruned: Tensor | None) -> Tensor | None:
        """A flat mask of the weights that a round must leave as they are, if there are any."""
        if not self.frozen:
            return pruned
        return self.frozen_mask() if pruned is None else self.frozen_mask() | pruned

    def buffers(self) -> dict[str, Tensor]:
        """A copy of the state that is not learned by gradients, such as BatchNorm's."""
        return {name: self.module.get_buffer(name).clone() for name in self._buffers}

    def set_buffers(self, buffers: Mapping[str, Tensor]) -> None:
        for name, buffer in buffers.items():
            self.module.get_buffer(name).copy_(buffer)

    def __call__(self, batch: Batch) -> Tensor:
        """The module's outputs under the weights that are bound."""
        if self._solved:
            return self.objective.outputs_for(self._solved.finite(self.forward(batch)[0])).float()
        return self._run(batch)

    def _run(self, batch: Batch) -> Tensor:
        outputs: Tensor = self.module(batch if batch.timeline or batch.galleries else batch.inputs)
        return outputs

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The inputs of the model's head, `[examples, features]`, and the outputs."""
        features, outputs = self.traced(whole_batch(batch))
        return features(), outputs

    def traced(self, batch: Batch) -> tuple[Callable[[], Tensor], Tensor]:
        """As `forward`, but with a function that joins the features only if they are wanted."""
        read: dict[nn.Module, Tensor] = {}

        def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            read[layer] = inputs[0]

        hooks = [layer.register_forward_pre_hook(note) for layer in self._head]
        try:
            outputs = self._run(batch)
        finally:
            for hook in hooks:
                hook.remove()
        return lambda: torch.cat([read[x].flatten(1) for x in self._head if x in read], 1), outputs

    def with_head(self, head: Head | None) -> "Network":
        """Returns a network whose outputs are those of a solved head, if there is one."""
        if head is None:
            return self
        other = copy.copy(self)
        other._solved = head
        return other

    def losses(self, batch: Batch, real: Tensor) -> Tensor:
        """The loss of each example. `real` is False for padding."""
        if self._loss:
            return self._loss(batch, real)
        return self.objective.loss(self(batch), batch)

    def learning(self, loss: Loss) -> "Network":
        """Returns a network with the same module and another loss, as for pre-training."""
        other = copy.copy(self)
        other._loss = loss
        return other

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """Splits a batch into one or more parts small enough to go through the module at once."""
        pixels = sum(math.prod(sides) for _, *sides in self.shape.pictures.values())
        each = max(batch.inputs.shape[1] + 128 * pixels, 1)
        rows = min(max(FORWARD_VALUES // each, 1), 2**11 if batch.timeline else 2**14)
        return (batch[start : start + rows] for start in range(0, max(len(batch), 1), rows))

    @torch.no_grad()
    def outputs(self, weights: Tensor, batch: Batch) -> Tensor:
        """The module's outputs in evaluation mode."""
        with self.evaluating(weights):
            return torch.cat([self(part) for part in self.pieces(batch)])

    def recorded(
        self, batch: Batch, layers: Iterable[nn.Module]
    ) -> tuple[Tensor, list[tuple[nn.Module, Tensor, Tensor]]]:
        """Runs the module, and returns its outputs and each input and output of these layers."""
        calls = []

        def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
            calls.append((layer, inputs[0].detach(), output))
            return output.clone()  # An in-place activation must not change what we differentiate.

        hooks = [layer.register_forward_hook(record) for layer in layers]
        try:
            self.module.eval()
            return self(batch), calls
        finally:
            for hook in hooks:
                hook.remove()

    @property
    def head_prefixes(self) -> list[str]:
        """For each layer of the head, how the names of its parameters begin."""
        names = {layer: name for name, layer in self.module.named_modules()}
        return [f"{names[x]}.".lstrip(".") for x in self._head]

    @torch.no_grad()
    def features(self, weights: Tensor, batch: Batch) -> Tensor:
        """The inputs of the model's head, `[examples, features]`, in evaluation mode."""
        with self.evaluating(weights):
            return torch.cat([self.forward(part)[0] for part in self.pieces(batch)])
