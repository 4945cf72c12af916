"""A frozen copy of the model, to call without disturbing the one that trains."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wardround.errors import HookError
from wardround.learning.inputs.batch import Batch, whole_batch
from wardround.learning.network import Network
from wardround.payloads import Store


@dataclass(frozen=True)
class Teacher:
    """The model under fixed weights and buffers, in evaluation mode. Call it for its outputs.

    Its results have a gradient only if the batch's inputs have one.
    """

    network: Network
    weights: Tensor
    buffers: Store

    def __post_init__(self) -> None:
        if self.weights.shape != (self.network.layout.size,):
            raise HookError("a teacher needs the flat weights of the model as it is now.")

    def __call__(self, batch: Batch) -> Tensor:
        return self.forward(batch)[1]

    def features(self, batch: Batch) -> Tensor:
        """What the head reads, `[examples, features]`."""
        return self.forward(batch)[0]

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The features and the outputs."""
        network = self.network
        learns = whole_batch(batch).inputs.requires_grad and torch.is_grad_enabled()
        with network.evaluating(self.weights, self.buffers), torch.set_grad_enabled(learns):
            features, outputs = zip(*map(network.forward, network.pieces(batch)), strict=True)
            return torch.cat(features), torch.cat(outputs)
