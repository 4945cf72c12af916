"""The final model, rebuilt in a simulation's own process to explain and to draw it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from wardround.examples.arrays import Examples, Floats, SiteData
from wardround.examples.encoder import Encoder, build_network
from wardround.examples.scenario import Cases, Scenario
from wardround.federation.server.state import State
from wardround.learning.inputs.gallery import Gallery
from wardround.learning.losses.objective import Batch
from wardround.learning.losses.pairwise import Graded
from wardround.learning.threads import threads_for

POINTS = 12


class Predictor:
    def __init__(self, scenario: Scenario | Cases, state: State) -> None:
        study, self.scenario, self.weights = scenario.study, scenario, state.weights
        columns = scenario.columns
        encoder = Encoder(state.encoding, columns, scenario.codebook, study.task.from_last_value)
        if isinstance(scenario, Cases):
            sites, galleries = (
                [SiteData("", "", {}, scenario.visits)],
                [*map(Gallery, scenario.pixels)],
            )
        else:
            sites, galleries = scenario.sites, scenario.galleries
        self.encoder = encoder.over(sites, galleries)
        self.network = build_network(
            study.architecture(), state.encoding, columns, study.seed, state.blueprint
        )
        self._intervals = state.intervals
        self.network.set_buffers(state.buffers)

    def forecast(self, examples: Examples) -> Floats:
        return self.encoder.predict(self.network, self.weights, examples, self._intervals)

    def severity_of(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The severity head's or, for a model without one, the expected score or rank."""
        objective = self.network.objective
        if isinstance(objective, Graded):
            return objective.severity(outputs)
        values = objective.forecast(outputs, batch)
        return (
            values[:, 0] if objective.quadratic else values @ torch.arange(values.shape[1]).double()
        )

    def severities(self, examples: Examples) -> Floats:
        batch = self.encoder.batch(examples)
        with threads_for(len(self.weights)):
            return (
                self.severity_of(self.network.outputs(self.weights, batch), batch).double().numpy()
            )

    def paths(self, rows: Sequence[int], target: int) -> tuple[Floats, Floats]:
        """For these test examples: times ahead from zero on, and the forecasts, `[rows, points]`.

        For labels, the forecast is the expected place among the codebook's labels.
        """
        assert isinstance(self.scenario, Scenario)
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
