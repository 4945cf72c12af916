"""Ranks the inputs that the final model uses."""

import numpy as np
import pandas as pd
import torch
from torch.autograd import grad

from wardround.data.scenario import Scenario
from wardround.examples.arrays import SCORED, Examples, Floats
from wardround.federation.server.state import State
from wardround.forecasting.predictor import Predictor
from wardround.learning.devices import threads_for

SAMPLE = 256
FEWEST = 10
"""An update may have fewer training examples, which say nothing of the inputs' spread."""


def rank_inputs(scenario: Scenario, state: State) -> pd.DataFrame:
    """Ranks the inputs as `input, effect`, largest first, without those that have no effect.

    The effect is the root mean square slope of the outputs over a sample of training examples,
    times the input's standard deviation there. For a linear baseline it is the coefficients' norm.
    """
    arrangement, names = scenario.study.arrangement(), state.encoding.names(scenario.columns)
    effect = np.zeros(len(names))
    if arrangement.baseline and state.layout:
        for name, part in state.layout.split(state.weights).items():
            if name.endswith("/weight"):
                effect = np.hypot(effect, part[:, : len(names)].norm(dim=0).numpy())
    elif names and not arrangement.isolates:
        with threads_for(len(state.weights)):
            effect = _slopes(scenario, state)
    table = pd.DataFrame({"input": names, "effect": effect})[effect > 0]
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)


def _slopes(scenario: Scenario, state: State) -> Floats:
    parts = [part for site in scenario.sites for part in site.streams["train"]]
    if few := sum(map(len, parts)) < FEWEST:
        parts += [x for site in scenario.sites for split in SCORED for x in site.streams[split]]
    stride, starts = -(-sum(map(len, parts)) // SAMPLE), np.cumsum([0, *map(len, parts)])
    sample = Examples.join([p[-s % stride :: stride] for p, s in zip(parts, starts, strict=False)])
    predictor = Predictor(scenario, state.model)
    network, batch = predictor.network, predictor.encoder.batch(sample)
    network.bind(state.weights)
    network.module.eval()
    inputs = (batch.timeline.inputs if batch.timeline else batch.inputs).requires_grad_()
    squares = torch.zeros(inputs.shape[1])
    for output in (output for part in network.pieces(batch) for output in network(part).T):
        (slope,) = grad(output.sum(), inputs, retain_graph=True, materialize_grads=True)
        squares += slope.square().sum(0) / len(batch)
    spread = 1.0 if few else batch.inputs.detach().numpy().std(0)  # Inputs are standardised.
    return np.asarray(squares.sqrt().numpy() * spread, np.float64)
