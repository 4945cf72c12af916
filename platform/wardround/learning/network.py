"""A torch module and its objective, as a function of flat weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor

from wardround import seeds
from wardround.learning.layout import Layout
from wardround.learning.objectives import Objective
from wardround.models import Model, Shape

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
        with seeded(torch.device("cpu"), seed, "first weights"):
            self.module = model.build(shape).to(device)
        self.shape, self.objective, self.device = shape, objective, device
        self.stacks: bool = getattr(self.module, "stacks", False)
        learned = {n: p for n, p in self.module.named_parameters() if p.requires_grad}
        self.layout = Layout({name: parameter.shape for name, parameter in learned.items()})
        self.first_weights = self.layout.join(learned)
        names = {id(parameter): name for name, parameter in learned.items()}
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
        leaves = {n: p.detach().requires_grad_() for n, p in self.layout.split(weights).items()}
        for module, attribute, name in self._slots:
            module._parameters[attribute] = leaves[name]  # type: ignore[assignment]
        return list(leaves.values())

    def buffers(self) -> dict[str, Tensor]:
        """A copy of the state that is not learned by gradients, such as BatchNorm's."""
        return {name: self.module.get_buffer(name).clone() for name in self._buffers}

    def set_buffers(self, buffers: Mapping[str, Tensor]) -> None:
        for name, buffer in buffers.items():
            self.module.get_buffer(name).copy_(buffer)

    @torch.no_grad()
    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """The module's outputs in evaluation mode."""
        self.bind(weights)
        self.module.eval()
        rows = min(max(FORWARD_VALUES // max(inputs.shape[1], 1), 1), 2**14)
        return torch.cat([self.module(part) for part in inputs.split(rows)])
