"""A torch module and its objective, as a function of flat weights."""

import copy
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from wardround import seeds
from wardround.learning.inputs.batch import Batch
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
        self.traits = model.traits(self.module)
        self.stacks, blocks = self.traits.stacks, self.traits.blocks
        self.dense = [layer for layer in self.module.modules() if type(layer) is Dense]
        """The layers whose gradients the trainer adds in place."""
        learned = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        labels = (blocks.axes, blocks.units) if blocks else ()
        self.layout = Layout({name: p.shape for name, p in learned.items()}, *labels)
        self.frozen = blocks.frozen if blocks else set()
        """The names of the parameters and buffers that must not change."""
        self.first_weights = self.layout.join(learned)
        names = {id(parameter): place for place, parameter in enumerate(learned.values())}
        self._bound: list[object] = [None]  # In a list, which copies of the network share.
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

    def _use(self, leaves: list[Tensor]) -> list[Tensor]:
        for module, attribute, place in self._slots:
            module._parameters[attribute] = leaves[place]  # type: ignore[assignment]
        self._bound[0] = leaves
        return leaves

    def frozen_mask(self) -> Tensor:
        """A flat mask that is True for the weights of frozen blocks."""
        mask = torch.zeros(self.layout.size, dtype=torch.bool, device=self.device)
        for name, part in self.layout.split(mask).items():
            part.fill_(name in self.frozen)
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
        outputs: Tensor = self.module(batch if batch.timeline or batch.galleries else batch.inputs)
        return outputs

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
        self.bind(weights)
        self.module.eval()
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
        return [f"{names[x]}.".lstrip(".") for x in self.traits.head if x is not None]

    def features(self, weights: Tensor, batch: Batch) -> Tensor:
        """The inputs of the model's head, `[examples, features]`, in evaluation mode."""
        self.bind(weights)
        head = [layer for layer in self.traits.head if layer is not None]
        with torch.no_grad():
            calls = (self.recorded(part, head)[1] for part in self.pieces(batch))
            return torch.cat([torch.cat([x.flatten(1) for _, x, _ in own], 1) for own in calls])
