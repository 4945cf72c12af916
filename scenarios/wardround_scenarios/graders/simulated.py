"""Simulated graders, each with a threshold of their own and a noisy eye."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from wardround import seeds
from wardround.examples.arrays import Floats, Integers
from wardround.study.label_keys import Graders


@dataclass(frozen=True)
class Panel:
    """One site's graders. `truth` is every item's grade, as a rank from 0 to `top`."""

    options: Graders
    seed: int
    site: str
    truth: Floats
    top: float

    def classify(self, items: Integers) -> pd.DataFrame:
        options, random = self.options, seeds.generator(self.seed, self.site, "classes")
        shared = options.site_bias * random.normal()
        bias = shared + options.bias * random.normal(size=options.count)
        grades = (self._perceived(items, random) + bias).round().clip(0, self.top)
        return self._rows(grades, "value", item=items)

    def compare(self, pairs: Integers) -> pd.DataFrame:
        """Simulates comparisons of the pairs. A bias moves both items alike, and so cancels."""
        random = seeds.generator(self.seed, self.site, "comparisons", int(pairs.sum()))
        first, second = pairs.T
        difference = self._perceived(first, random) - self._perceived(second, random)
        return self._rows(np.heaviside(difference, 0.5), "win", first=first, second=second)

    def _perceived(self, items: Integers, random: np.random.Generator) -> Floats:
        noise = random.normal(size=(len(items), self.options.count))
        return self.truth[items, None] + self.options.noise * noise

    def _rows(self, labels: Floats, name: str, **items: Integers) -> pd.DataFrame:
        count = self.options.count
        graders = np.tile([f"{self.site} grader {n + 1}" for n in range(count)], len(labels))
        columns = {key: own.repeat(count) for key, own in items.items()}
        return pd.DataFrame(columns | {"grader": graders, name: labels.ravel(), "stage": 0})
