"""The default ODE solver beside torchode and rescaled dopri5, forward and backward.

    python benchmarks/solvers.py

The fields are trained on pbc's albumin. Each solves 128 real examples' states over their own gaps.
Each peer is timed at several tolerances, in turn with ours, on one thread.
Errors are root mean squares against a float64 solve at 1e-10.
"""

import copy
import tempfile
import time

import torch
import torchdiffeq
import torchode

import wardround
from wardround.examples.arrays import Examples
from wardround.forecasting.predictor import Predictor
from wardround.models import Node
from wardround.runs.folder import RunFolder
from wardround.runs.folder.storage import load_checkpoint

TOLERANCES, ROWS, REPEATS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-5), 128, 40


def trained(size):
    """A field, and states and gaps that it was trained on."""
    keys = {"model": {"name": "node", "latent": size, "width": size}, "strategies": []}
    keys |= {"training": {"rounds": 40, "optimizer": "adamw"}, "stream": {"by": "none"}}
    with tempfile.TemporaryDirectory() as out:
        result = wardround.run("pbc", out, set=keys)
        state = load_checkpoint(RunFolder(result.folder))[0]
    scenario = wardround.check(result.study)
    predictor = Predictor(scenario, state.model)
    examples = Examples.join([site.streams["train"][0] for site in scenario.sites])
    timeline, origin, ahead = predictor.encoder.batch(
        examples[:: len(examples) // ROWS][:ROWS]
    ).place()
    predictor.network.bind(state.weights)
    module = predictor.network.module
    return module.field, module.state(timeline, origin).detach(), ahead


def ours(field, state, gaps):
    return field.evolve(state, 0 * gaps, gaps)


def rescaled(tolerance):
    def solve(field, state, gaps):
        ends, length = state.new_tensor([0, 1]), gaps[:, None]
        return torchdiffeq.odeint(
            lambda t, y: length * field(y, t), state, ends, rtol=tolerance, atol=tolerance / 10
        )[-1]

    return solve


def by_torchode(tolerance):
    def solve(field, state, gaps):
        term = torchode.ODETerm(lambda t, y: field(y, t))
        control = torchode.IntegralController(atol=tolerance / 10, rtol=tolerance, term=term)
        solver = torchode.AutoDiffAdjoint(
            torchode.Dopri5(term=term), control, backprop_through_step_size_control=False
        )
        return solver.solve(torchode.InitialValueProblem(state, t_start=0 * gaps, t_end=gaps)).ys[
            :, -1
        ]

    return solve


def main():
    torch.set_num_threads(1)
    for size in 16, 128:
        field, state, gaps = trained(size)
        exact = rescaled(1e-10)(copy.deepcopy(field).double(), state.double(), gaps.double())
        solvers = {"ours": ours}
        for tolerance in TOLERANCES:
            solvers |= {
                f"dopri5 {tolerance:g}": rescaled(tolerance),
                f"torchode {tolerance:g}": by_torchode(tolerance),
            }
        field.options, seconds, errors = Node(), {name: [] for name in solvers}, {}
        for _ in range(REPEATS):
            for name, solve in solvers.items():
                began = time.perf_counter()
                end = solve(field, state.clone().requires_grad_(), gaps)
                end.square().sum().backward()
                seconds[name].append(time.perf_counter() - began)
                errors[name] = float((end - exact).detach().square().mean().sqrt())
        ms = {name: 1000 * sorted(own)[REPEATS // 2] for name, own in seconds.items()}
        print(f"width {size}")
        for name, own in ms.items():
            print(f"  {name:16}{own:7.2f} ms, error {errors[name]:.1e}, {own / ms['ours']:.1f} x")


if __name__ == "__main__":
    main()
