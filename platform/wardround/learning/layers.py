"""Modules that accept a leading axis of sites on their parameters and inputs."""

import torch
from torch import Tensor, nn

WIDE = 2**15
"""With this many inputs, BLAS is a quarter faster when the weights come first."""


def affine(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`, with or without a leading axis of sites on all three."""
    if weight.dim() == x.dim() == 2 and x.is_cpu and weight.shape[1] >= WIDE:
        product = (weight @ x.T).T
        return product if bias is None else product + bias
    if weight.dim() == 2:
        return nn.functional.linear(x, weight, bias)
    if bias is None:
        return torch.bmm(x, weight.mT)
    return torch.baddbmm(bias.unsqueeze(1), x, weight.mT)


class Dense(nn.Module):
    """`nn.Linear` for one site or a stack of them, with weights of variance gain**2 / inputs."""

    def __init__(self, inputs: int, outputs: int, gain: float = 1.0, bias: bool = True) -> None:
        super().__init__()
        weight = torch.zeros(outputs, inputs)
        if gain:
            weight.normal_(std=gain / max(inputs, 1) ** 0.5)
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.tape: list[tuple[Tensor, Tensor]] | None = None
        """While it is a list, calls leave their inputs and outputs here, and autograd does not
        see the weight. The trainer then adds the weight's gradient in place, never storing it."""

    def forward(self, x: Tensor) -> Tensor:
        y = affine(x, self.weight if self.tape is None else self.weight.detach(), self.bias)
        if self.tape is not None and torch.is_grad_enabled():
            self.tape.append((x.detach(), y.requires_grad_()))
        return y


class Norm(nn.Module):
    """BatchNorm over any number of axes. One value a channel uses the running statistics."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.register_buffer("running_mean", torch.zeros(channels))
        self.register_buffer("running_var", torch.ones(channels))
        self.frozen = False

    def forward(self, x: Tensor) -> Tensor:
        learns = self.training and not self.frozen and x.numel() > x.shape[1]
        statistics = self.running_mean, self.running_var
        return nn.functional.batch_norm(x, *statistics, self.weight, self.bias, learns)
