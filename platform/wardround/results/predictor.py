"""The final model, rebuilt in a simulation's own process to explain and to draw it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wardround.scenario.contract import Scenario
from wardround.scenario.encoder import Encoder, build_network
from wardround.scenario.examples import Examples, Floats
from wardround.server.state import State

POINTS = 12


class Predictor:
    def __init__(self, scenario: Scenario, state: State) -> None:
        study, self.scenario, self.weights = scenario.study, scenario, state.weights
        encoder = Encoder(
            state.encoding, scenario.columns, scenario.codebook, study.task.from_last_value
        )
        self.encoder = encoder.over(scenario.sites, scenario.galleries)
        self.network = build_network(
            study.architecture(), state.encoding, scenario.columns, study.seed, state.blueprint
        )
        self.network.set_buffers(state.buffers)

    def paths(self, rows: Sequence[int], target: int) -> tuple[Floats, Floats]:
        """For these test examples: times ahead from zero on, and the forecasts, `[rows, points]`.

        For labels, the forecast is the expected place among the codebook's labels.
        """
        parts = (part for site in self.scenario.sites for part in site.streams["test"])
        chosen = Examples.join([part[np.isin(part.rows, rows)] for part in parts])
        order = np.argsort(chosen.rows)
        examples = chosen[order[np.searchsorted(chosen.rows, rows, sorter=order)].repeat(POINTS)]
        examples = replace(
            examples, ahead=examples.ahead * np.tile(np.linspace(0, 1, POINTS), len(rows))
        )
        batch = self.encoder.batch(examples)
        forecast = self.network.objective.forecast(self.network.outputs(self.weights, batch), batch)
        values, labels = self.encoder.forecasts(examples, forecast), self.encoder.encoding.labels
        if self.scenario.columns.kind == "score":
            means = values[:, target]
        else:
            own = np.split(values, np.cumsum([*map(len, labels)]), axis=1)[target]
            means = own @ [*map(self.scenario.codebook.labels.index, labels[target])]
        return examples.ahead.reshape(-1, POINTS), means.reshape(-1, POINTS)
