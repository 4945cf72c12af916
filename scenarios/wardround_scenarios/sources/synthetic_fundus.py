"""A synthetic longitudinal cohort of fundus photographs. No real patient or eye is in it."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le

from wardround import seeds

LESIONS_PER_GRADE, GRADES = 3, 4
UNGRADED = 0.15


@dataclass(frozen=True)
class SyntheticFundus:
    """Two eyes a patient, irregular visits, known rates, and a different camera at each site.

    An eye's `severity` rises at its own `rate` a year; its whole part, up to 3, is the `grade`.
    Three lesions appear for each grade and stay in place, and faster eyes have darker vessels.
    Some visits are not graded.
    """

    patients: Annotated[int, Ge(1), Le(100_000), "How many."] = 200
    sites: Annotated[int, Ge(1), Le(1000), "Each has its own colour balance and exposure."] = 3
    size: Annotated[int, Ge(16), Le(512), "Pixels a side."] = 32
    seed: Annotated[int, "Names the cohort. The study's seed draws only its splits."] = 0

    def table(self) -> Any:
        import pandas as pd

        random = seeds.generator("synthetic fundus", self.seed)
        counts = random.integers(2, 7, self.patients)
        patient = np.repeat(np.arange(self.patients), counts)
        gaps = pd.Series(random.gamma(4, 0.3, len(patient)) + 0.1).groupby(patient)
        years = (gaps.cumsum() - gaps.transform("first")).to_numpy()
        # The two eyes of a patient are alike, but not the same.
        alike = random.normal(size=(2, self.patients, 1))
        level, pace = alike + 0.4 * random.normal(size=(2, self.patients, 2))
        rate = 0.25 * np.exp(0.7 * pace)
        eyes = [
            pd.DataFrame({"id": patient, "eye": name, "day": (365.25 * years).round()}).assign(
                clinic=[f"clinic-{p % self.sites + 1}" for p in patient],
                rate=rate[patient, side],
                severity=np.logaddexp(0, 1.2 * level[patient, side]) + rate[patient, side] * years,
            )
            for side, name in enumerate(("left", "right"))
        ]
        table = pd.concat(eyes, ignore_index=True)
        grade = (table["severity"] + 0.15 * random.normal(size=len(table))).clip(0, GRADES - 1) // 1
        grade = grade.astype("Int64").mask(random.random(len(table)) < UNGRADED)
        return table.assign(grade=grade, image=table.index)

    def images(self) -> np.ndarray:
        """Draws an image for each row of the table."""
        table, random = self.table(), seeds.generator("synthetic fundus images", self.seed)
        eye = (2 * table["id"] + (table["eye"] == "right")).to_numpy()
        radius, angle = random.random((2, 2 * self.patients, LESIONS_PER_GRADE * (GRADES + 1)))
        turn = 2 * np.pi * angle
        spots = 0.75 * np.sqrt(radius) * np.array([np.cos(turn), np.sin(turn)])
        camera = np.exp(0.15 * random.normal(size=(self.sites, 3)))[table["id"] % self.sites]
        axis = np.linspace(-1, 1, self.size)
        images = np.empty((len(table), self.size, self.size, 3), np.uint8)
        x, y = np.meshgrid(axis, axis)
        inside = (x**2 + y**2 < 1) * (1 - 0.3 * (x**2 + y**2))
        disc = np.exp(-((x - 0.55) ** 2 + y**2) / 0.02)
        vessels = np.exp(-((abs(y) - 0.6 * np.sqrt((0.55 - x).clip(0))) ** 2) / 0.004) * (x < 0.55)
        for start in range(0, len(table), 128):
            rows = slice(start, start + 128)
            own, count = table.iloc[rows], len(eye[rows])
            due = LESIONS_PER_GRADE * own["severity"].to_numpy()[:, None]
            shown = (due - np.arange(spots.shape[2])).clip(0, 1)
            centres = spots[:, eye[rows]] + 0.04 * random.normal(size=(2, count, 1))
            across, down = np.exp(-((axis - centres[..., None]) ** 2) / 0.008)
            lesions = ((down * shown[..., None]).transpose(0, 2, 1) @ across).clip(max=1)
            dark = (0.35 + 0.15 * np.log(own["rate"].to_numpy() / 0.25)).clip(0.05, 0.9)
            colour = np.multiply.outer(1 - dark[:, None, None] * vessels, [180, 85, 35])
            colour += np.multiply.outer(disc, [60, 110, 90])
            colour += np.multiply.outer(lesions, [40, 110, 40])
            exposure = camera[rows] * np.exp(0.06 * random.normal(size=(count, 1)))
            colour = colour * inside[..., None] * exposure[:, None, None]
            colour += 6 * random.normal(size=colour.shape)
            mirrored = (eye[rows] % 2)[:, None, None, None]
            images[rows] = np.where(mirrored, colour[:, :, ::-1], colour).clip(0, 255)
        return images
