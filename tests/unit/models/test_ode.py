from dataclasses import replace

import pytest
import torch
import torchdiffeq
from hypothesis import given
from hypothesis import strategies as st

from wardround.errors import SolveError
from wardround.models import Node
from wardround.models.node.module import Cell
from wardround.models.node.ode import Field, adaptive

SOLVERS = [Node(step=0.1), Node(solver="dopri5", tolerance=1e-6)]
LENGTHS = torch.tensor([0.0, 0.3, 1.0, 4.7, -2.0, 1e-4], dtype=torch.float64)


def field(solver, seed=0):
    torch.manual_seed(seed)
    made = Field(replace(solver, latent=4, width=8, clock=True)).double()
    for parameter in made.parameters():
        parameter.data = 0.4 * torch.randn_like(parameter)
    return made, torch.randn(6, 4, dtype=torch.float64), torch.rand(6, dtype=torch.float64)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.solver)
def test_a_batch_matches_torchdiffeq_row_by_row(solver):
    f, state, start = field(solver)
    for ours, y, t, length in zip(
        f.evolve(state, start, LENGTHS), state, start, LENGTHS, strict=True
    ):
        times = torch.stack([t, t + length])
        alone = torchdiffeq.odeint(lambda t, y: f(y, t), y[None], times)[-1, 0] if length else y
        torch.testing.assert_close(ours, alone, atol=1e-4, rtol=0)


def test_the_default_solver_is_classical_runge_kutta():
    f, state, start = field(Node(step=1))
    y, t, h = state, start[:, None], 0.75
    for _ in range(2):
        a = f(y, t)
        b = f(y + h / 2 * a, t + h / 2)
        c = f(y + h / 2 * b, t + h / 2)
        y, t = y + h / 6 * (a + 2 * b + 2 * c + f(y + h * c, t + h)), t + h
    torch.testing.assert_close(f.evolve(state, start, torch.full_like(start, 1.5)), y)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.solver)
def test_a_linear_field_gives_the_matrix_exponential(solver):
    f, state, start = field(solver)
    matrix = f.outer_weight.detach() @ f.inner_weight.detach()
    f.inner_weight.data *= 1e-6  # tanh is then the identity.
    f.outer_weight.data *= 1e6
    for parameter in f.inner_bias, f.outer_bias, f.clock:
        parameter.data.zero_()
    exact = (torch.matrix_exp(LENGTHS[:, None, None] * matrix) @ state[..., None])[..., 0]
    torch.testing.assert_close(f.evolve(state, start, LENGTHS), exact, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS, ids=lambda solver: solver.solver)
@given(seed=st.integers(0, 999))
def test_forward_then_backward_returns_the_start(solver, seed):
    f, state, start = field(solver, seed)
    there = f.evolve(state, start, LENGTHS / 2)
    torch.testing.assert_close(
        f.evolve(there, start + LENGTHS / 2, -LENGTHS / 2), state, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    "solver, tolerance", [(Node(), 1e-12), (Node(solver="dopri5"), 5e-3)], ids=["rk4", "dopri5"]
)
def test_a_row_does_not_depend_on_its_batch_mates(solver, tolerance):
    f, state, start = field(solver)
    alone = f.evolve(state[3:4], start[3:4], LENGTHS[3:4])
    for mates in 0.0, 30.0:
        lengths = torch.cat([LENGTHS[3:4], LENGTHS.new_full([600], mates)])
        crowd = f.evolve(state[3].expand(601, -1), start[3].expand(601), lengths)
        torch.testing.assert_close(crowd[:1], alone, atol=tolerance, rtol=tolerance)


def test_a_solve_that_blows_up_says_what_to_change():
    with pytest.raises(SolveError, match="learning_rate"):
        adaptive(lambda t, y: y**2, torch.full((2, 1), 5.0), Node(solver="dopri5"), ())


@pytest.mark.parametrize(
    "kind, peer",
    [("rnn", torch.nn.RNNCell), ("gru", torch.nn.GRUCell), ("lstm", torch.nn.LSTMCell)],
)
def test_the_cells_are_torchs(kind, peer):
    torch.manual_seed(0)
    ours, theirs, (x, state, memory) = Cell(kind, 3), peer(3, 3), torch.randn(3, 5, 3)
    for layer, name in (ours.visit, "ih"), (ours.state, "hh"):
        layer.weight, layer.bias = (
            getattr(theirs, f"weight_{name}"),
            getattr(theirs, f"bias_{name}"),
        )
    expected = theirs(x, (state, memory)) if kind == "lstm" else (theirs(x, state), memory)
    torch.testing.assert_close(ours(x, state, memory), expected)
