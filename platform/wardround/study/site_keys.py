"""The keys that say what may leave a site, and what happens when one fails."""

from typing import Annotated

from pydantic import Field

from wardround.study.sections import Count, Section
from wardround.text import word_key

Chance = Annotated[float, Field(ge=0, lt=1)]


class Privacy(Section):
    """The rule on what leaves a site. A run that has this table honours it on every engine, and
    lists what left in sent.csv. `export` adds the table if it is missing."""

    min_patients: int = Field(default=5, ge=1, le=1_000_000)
    """No statistic or update from fewer patients leaves a site."""


class Quorum(Section):
    """How many sites must answer."""

    share: float = Field(default=0.5, gt=0, le=1)
    """Of those that are asked. Short of it the others are asked again, ten times at most."""
    seconds: float = Field(default=900.0, gt=0, le=40_000)
    """How long a real site has for one answer."""


class Faults(Section):
    """Simulated faults. Each chance is per site and round, and is drawn from the seed."""

    drop_out: Chance = 0.0
    """The site does not get the request."""
    late: Chance = 0.0
    """Its reply comes a round too late."""
    non_finite: Chance = 0.0
    """Its weights hold a NaN."""
    wrong_shape: Chance = 0.0
    """They are one short."""
    repeated: Chance = 0.0
    """Its reply comes twice."""
    joins: dict[str, Count] = {}
    """`site = stage`: the first stage in which it takes part."""
    leaves: dict[str, Count] = {}
    """`site = stage`: the first stage without it."""

    def present(self, key: str, stage: int) -> bool:
        """Whether the site with this key takes part in a stage."""
        early = any(word_key(name) == key and stage < at for name, at in self.joins.items())
        gone = any(word_key(name) == key and stage >= at for name, at in self.leaves.items())
        return not (early or gone)
