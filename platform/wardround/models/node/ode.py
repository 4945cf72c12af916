"""A neural field, and solvers that give each row its own interval."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from wardround.errors import SolveError
from wardround.learning.devices import sent
from wardround.learning.layers import affine
from wardround.models import Node

WORTH_SORTING = 4096
"""With this many values, it pays to drop the rows that have arrived."""


class Field(nn.Module):
    """`dh/dt = W2 tanh(W1 h + b1 + clock * t) + b2`, for one site or a stack of them."""

    def __init__(self, options: Node) -> None:
        super().__init__()
        self.options, size, width = options, options.latent, options.width
        self.inner_weight = nn.Parameter(torch.randn(width, size) / size**0.5)
        self.inner_bias = nn.Parameter(torch.zeros(width))
        self.outer_weight = nn.Parameter(0.2 * torch.randn(size, width) / width**0.5)
        self.outer_bias = nn.Parameter(torch.zeros(size))
        self.clock = nn.Parameter(torch.zeros(width)) if options.clock else None

    def forward(self, state: Tensor, time: Tensor) -> Tensor:
        return affine(self._inner(state, time).tanh(), self.outer_weight, self.outer_bias)

    def evolve(self, state: Tensor, start: Tensor, length: Tensor) -> Tensor:
        """Solves for each row's state `length` after its `start`; backwards if that is negative.

        With the times on the host, `rk4` never waits for a GPU. An adaptive solver must: it reads
        each step's error to choose the next.
        """
        start, length = start[..., None], length[..., None]
        if not state.numel():
            return state
        if self.options.solver == "rk4":
            return self._runge_kutta(state, start, length.cpu())
        start, length = sent(start, state.device), sent(length, state.device)

        def rescaled(share: Tensor, y: Tensor) -> Tensor:
            return length * self.forward(y, start + share * length)

        return adaptive(rescaled, state, self.options, tuple(self.parameters()))

    def _inner(self, state: Tensor, time: Tensor) -> Tensor:
        inner = affine(state, self.inner_weight, self.inner_bias)
        if self.clock is None:
            return inner
        return inner + sent(time, state.device) * self.clock.unsqueeze(-2)

    def _runge_kutta(self, state: Tensor, start: Tensor, length: Tensor) -> Tensor:
        """Classical RK4. Each row takes its own number of equal steps, whatever its batch mates.

        It follows u = W1 h + b1 + clock * t instead of h. That is the same method, since u is
        linear in h and t, but du/dt = (W1 W2) tanh(u) + drift takes one product instead of two.
        """
        counts = (length.abs() / self.options.step - 1e-3).ceil().clamp(min=1)
        if not (most := float(counts.max())) <= self.options.max_steps:
            raise SolveError(
                f"a gap between visits needs {most:.0f} steps, and model.max_steps is "
                f"{self.options.max_steps}. Raise model.step or model.max_steps."
            )
        matrix = self.inner_weight @ self.outer_weight
        drift = (self.inner_weight @ self.outer_bias.unsqueeze(-1)).squeeze(-1)
        drift = drift if self.clock is None else drift + self.clock
        steps = torch.arange(int(most)).view(-1, *[1] * counts.dim())
        area = _area(self._inner(state, start), matrix, drift, length / counts * (steps < counts))
        moved = torch.addcmul(state, sent(length, state.device), self.outer_bias.unsqueeze(-2))
        return moved + affine(area, self.outer_weight, None)


def _area(u: Tensor, matrix: Tensor, drift: Tensor, plan: Tensor) -> Tensor:
    """The integral of tanh(u) over RK4 steps of the host's sizes `plan[steps, ..., rows, 1]`."""
    sizes = sent(plan, u.device)
    first, area, wide = u, torch.zeros_like(u), u.dim() == 2 and u.numel() >= WORTH_SORTING
    for i, (size, half, sixth) in enumerate(zip(sizes, sizes / 2, sizes / 6, strict=True)):
        if i:
            drifted = torch.addcmul(first, sizes[:i].sum(0), drift.unsqueeze(-2))
            u = drifted + affine(area, matrix, None)
        if i and wide and 2 * len(going := plan[i, :, 0].nonzero()[:, 0]) < len(u):
            rows = sent(going, u.device)
            return area.index_add(0, rows, _area(u[rows], matrix, drift, plan[i:, going]))
        a = u.tanh()
        b = torch.addcmul(u, half, affine(a, matrix, drift)).tanh()
        c = torch.addcmul(u, half, affine(b, matrix, drift)).tanh()
        d = torch.addcmul(u, size, affine(c, matrix, drift)).tanh()
        area = torch.addcmul(area, sixth, torch.add(a + d, b + c, alpha=2))
    return area


def adaptive(
    field: Callable[[Tensor, Tensor], Tensor],
    state: Tensor,
    node: Node,
    weights: tuple[Tensor, ...],
) -> Tensor:
    """Solves to time 1 with torchdiffeq. The worst row sets the step, not the batch's average."""
    import torchdiffeq

    def worst_row(error: Tensor) -> Tensor:
        return error.square().mean(-1).max().sqrt()

    options = {"norm": worst_row, "max_num_steps": node.max_steps}
    settings = dict[str, Any](method=node.solver, rtol=node.tolerance, atol=node.tolerance / 10)
    solve = torchdiffeq.odeint
    if node.adjoint:
        solve = torchdiffeq.odeint_adjoint
        settings |= {"adjoint_params": weights, "adjoint_options": options | {"norm": "seminorm"}}
    try:
        path: Tensor = solve(field, state, state.new_tensor([0, 1]), options=options, **settings)
    except AssertionError as error:
        raise SolveError.after(error) from None
    return path[-1]
