"""A site's examples as an Avalanche benchmark. The one module that imports Avalanche."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from wardround.scenario.contract import Benchmark
from wardround.scenario.examples import Examples

with warnings.catch_warnings(action="ignore"):  # It warns of QP solvers that we do not use.
    from avalanche.benchmarks import AvalancheDataset, CLExperience, CLScenario, EagerCLStream


class Stage(CLExperience):  # type: ignore[misc]
    """An experience whose `examples` can be read in bulk, which is far faster than by item."""

    def __init__(self, examples: Examples) -> None:
        super().__init__(current_experience=None, origin_stream=None)
        self.examples = examples

    @cached_property
    def dataset(self) -> Any:
        """Items are (numbers and then category codes, targets), unscaled, with NaN for missing."""
        inputs = np.hstack([self.examples.numbers, self.examples.categories], dtype=np.float32)
        items = TensorDataset(torch.from_numpy(inputs), torch.tensor(self.examples.targets).float())
        return AvalancheDataset([items])


def benchmark_of(streams: Mapping[str, Sequence[Examples]]) -> Benchmark:
    benchmark: Benchmark = CLScenario(
        [EagerCLStream(split, [*map(Stage, stages)]) for split, stages in streams.items()]
    )
    return benchmark
