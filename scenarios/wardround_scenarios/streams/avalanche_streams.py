"""A site's examples as an Avalanche benchmark. The one module that imports Avalanche."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor
from torch.utils.data import TensorDataset

from wardround.data.scenario import Benchmark
from wardround.examples.arrays import Examples
from wardround_scenarios.streams.bare_import import bare_import

# Its packages load every benchmark, model and logger, which takes as long as a small run.
PACKAGES = [
    f"avalanche{x}" for x in ("", ".benchmarks", ".benchmarks.scenarios", ".benchmarks.utils")
]
avalanche: Any = bare_import("avalanche.benchmarks.scenarios.generic_scenario", PACKAGES)

Encode = Callable[[Examples], tuple[Tensor, Tensor]]


class Stage(avalanche.CLExperience):  # type: ignore[misc]
    """An experience whose `examples` can be read in bulk, which is far faster than by item."""

    task_label, task_labels = 0, (0,)

    def __init__(self, examples: Examples, encode: Encode) -> None:
        super().__init__(current_experience=None, origin_stream=None)
        self.examples, self._encode = examples, encode

    @cached_property
    def dataset(self) -> Any:
        """The dataset of (inputs, target, 0) items, as Avalanche's strategies take them."""
        with warnings.catch_warnings(action="ignore"):  # It warns of QP solvers that we do not use.
            from avalanche.benchmarks.utils import DataAttribute, TaskAwareClassificationDataset

        x, y = self._encode(self.examples)
        tasks = DataAttribute([0] * len(y), "targets_task_labels", use_in_getitem=True)
        targets = DataAttribute(y.flatten().tolist(), "targets")
        rows = [TensorDataset(x, y)]
        return TaskAwareClassificationDataset(rows, data_attributes=[targets, tasks])

    @property
    def classes_in_this_experience(self) -> list[int]:
        return sorted(self.dataset.targets.uniques)


def benchmark_of(streams: Mapping[str, Sequence[Examples]], encode: Encode) -> Benchmark:
    stages = {split: [Stage(x, encode) for x in own] for split, own in streams.items()}
    benchmark: Benchmark = avalanche.CLScenario(
        [*map(avalanche.EagerCLStream, stages, stages.values())]
    )
    return benchmark
