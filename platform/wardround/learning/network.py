"""A torch module and its objective, as a function of flat weights."""

import copy
import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from wardround import seeds
from wardround.learning.layout import Layout
from wardround.learning.losses.objective import Batch, Objective
from wardround.models import Model, Shape

Loss = Callable[[torch.nn.Module, Batch, Tensor], Tensor]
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
    """The module's parameters are views into whichever flat weights were bound last."""

    def __init__(
        self, model: Model, shape: Shape, objective: Objective, seed: int, device: torch.device
    ) -> None:
        # Each blueprint has its own stream, or a new block would start as a copy of an old one.
        plan = [] if shape.blueprint is None else [json.dumps(shape.blueprint)]
        with seeded(torch.device("cpu"), seed, "first weights", *plan):
            self.module = model.build(shape).to(device)
        self.shape, self.objective, self.device = shape, objective, device
        self._loss: Loss | None = None
        self.stacks: bool = getattr(self.module, "stacks", False)
        learned = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        labels = (getattr(self.module, name, None) if plan else None for name in ("axes", "units"))
        self.layout = Layout({name: p.shape for name, p in learned.items()}, *labels)
        self.frozen: set[str] = getattr(self.module, "frozen", set()) if plan else set()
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
        """Undoes what a hook may have done by running the module with other weights."""
        if self._bound[0] is not leaves:
            self._use(leaves)
            self.module.train()

    def _use(self, leaves: list[Tensor]) -> list[Tensor]:
        for module, attribute, place in self._slots:
            module._parameters[attribute] = leaves[place]  # type: ignore[assignment]
        self._bound[0] = leaves
        return leaves

    def frozen_mask(self) -> Tensor:
        """Flat, and True for the weights of frozen blocks."""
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
        """One for each example. `real` is False for padding."""
        if self._loss:
            return self._loss(self.module, batch, real)
        return self.objective.loss(self(batch), batch)

    def learning(self, loss: Loss) -> "Network":
        """The same module with another loss, for a phase such as pre-training."""
        other = copy.copy(self)
        other._loss = loss
        return other

    def pieces(self, batch: Batch) -> Iterator[Batch]:
        """Parts that are small enough to go through the module at once; at least one."""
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
