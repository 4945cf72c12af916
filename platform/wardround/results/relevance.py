"""Ranks the inputs that the final model uses."""

import numpy as np
import pandas as pd
import torch

from wardround.learning.threads import threads_for
from wardround.scenario.contract import Scenario
from wardround.scenario.encoder import Encoder, build_network
from wardround.scenario.examples import Examples, Floats
from wardround.server.state import State

SAMPLE = 256


def rank_inputs(scenario: Scenario, state: State) -> pd.DataFrame:
    """`input, effect`, largest first, without the inputs that have none.

    The effect is the root mean square slope of the outputs over a sample of training examples,
    times the input's standard deviation there. For a linear baseline it is the coefficients' norm.
    """
    arrangement, names = scenario.study.arrangement(), state.encoding.names(scenario.columns)
    effect = np.zeros(len(names))
    if arrangement.baseline and state.layout:
        for name, part in state.layout.split(state.weights).items():
            if name.endswith("/weight"):
                effect = np.hypot(effect, part.norm(dim=0).numpy())
    elif not arrangement.isolates:
        with threads_for(len(state.weights)):
            effect = _slopes(scenario, state)
    table = pd.DataFrame({"input": names, "effect": effect})[effect > 0]
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)


def _slopes(scenario: Scenario, state: State) -> Floats:
    study = scenario.study
    parts = [part for site in scenario.sites for part in site.streams["train"]]
    stride = -(-sum(map(len, parts)) // SAMPLE)
    starts = np.cumsum([0, *map(len, parts)])
    sample = Examples.join(
        [p[-start % stride :: stride] for p, start in zip(parts, starts, strict=False)]
    )
    encoder = Encoder(
        state.encoding, scenario.columns, scenario.codebook, study.task.from_last_value
    )
    network = build_network(study.architecture(), state.encoding, scenario.columns, study.seed)
    network.set_buffers(state.buffers)
    network.bind(state.weights)
    inputs = encoder.inputs(sample).requires_grad_()
    squares = torch.zeros(inputs.shape[1])
    for output in network.module.eval()(inputs).T:
        (slope,) = torch.autograd.grad(output.sum(), inputs, retain_graph=True)
        squares += slope.square().mean(0)
    return np.asarray(squares.sqrt().numpy() * inputs.detach().numpy().std(0), np.float64)
