"""A synthetic cohort of the shape that the DMoPWC paper reports for ADNI-1."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Le

from wardround import seeds

MONTHS = (0, 6, 12, 18, 24, 36, 48)
VISITS = (812, 733, 728, 326, 641, 454, 251)
PATCH = 20
"""Neighbouring features, like vertices of a surface, that share part of their variation."""


@dataclass(frozen=True)
class SyntheticADNI:
    """Seven time points with ADNI-1's sample sizes, MMSE and ADAS-Cog, and a known sparse truth.

    A patient's atrophy starts at a level and advances at a rate that rises with that level. Both
    scores are noisy, bounded functions of it. The features named `signal` measure it, each with
    lasting and fresh noise. Those named `noise` vary alike but know nothing of it.
    """

    features: Annotated[int, Ge(2), Le(500_000), "Columns of morphometry."] = 120_000
    informative: Annotated[int, Ge(1), "How many of them measure atrophy."] = 100
    seed: Annotated[int, "Names the cohort. The study's seed draws only its splits."] = 0

    def table(self) -> object:
        import pandas as pd

        random, patients = seeds.generator("synthetic ADNI", self.seed), VISITS[0]
        level = random.normal(size=patients)
        rate = 0.25 * np.exp(0.5 * level + 0.4 * random.normal(size=patients))
        # The sicker drop out sooner. Month 18 was not on every patient's schedule.
        order = np.argsort(0.5 * level + random.normal(size=patients))
        seen = [
            random.permutation(order[: VISITS[2]])[:n] if m == 18 else order[:n]
            for m, n in zip(MONTHS, VISITS, strict=True)
        ]
        patient, month = np.concatenate(seen), np.repeat(MONTHS, VISITS)
        atrophy = level[patient] + rate[patient] * month / 12
        own = random.normal(size=(patients, 2))[patient].T
        fresh = random.normal(size=(2, len(month)))
        burden = np.logaddexp(0, atrophy + 0.4 * own)
        mmse = (29.5 - 3.2 * burden[0] + 1.2 * fresh[0]).round().clip(0, 30)
        adas = (5 + 8 * burden[1] + 2.5 * fresh[1]).round(1).clip(0, 70)
        informative = min(self.informative, self.features)
        values = np.empty((self.features, len(month)), np.float32)
        for start in range(0, self.features, 50 * PATCH):
            block = values[start : start + 50 * PATCH]
            lasting = random.standard_normal((len(block), patients), np.float32)
            shared = random.standard_normal((50, patients), np.float32)
            lasting += shared.repeat(PATCH, 0)[: len(block)]
            block[:] = 0.6 * (lasting[:, patient] + random.standard_normal(block.shape, np.float32))
        values[:informative] -= random.uniform(0.3, 0.8, (informative, 1)) * atrophy
        names = [f"{'signal' if i < informative else 'noise'}_{i:06}" for i in range(self.features)]
        visits = pd.DataFrame({"id": patient, "month": month, "mmse": mmse, "adas": adas})
        return pd.concat([visits, pd.DataFrame(values.T, columns=names, copy=False)], axis=1)
