"""The keys that say what a comparison runs and tests. Their descriptions are the reference."""

import re
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from wardround.errors import InputError
from wardround.study.sections import Names, Section

PERCENT = re.compile(r"(?=.*[1-9])\d*\.?\d+ ?%")


class Contrast(Section):
    """A difference that a comparison sets out to test: the mean of some methods minus others'."""

    of: Names = Field(min_length=1)
    """A method, or several to average. With a `curve`, a method stands for all its points."""
    against: Names = Field(min_length=1)
    """Likewise."""
    metric: str | None = None
    """Default: the headline metric."""
    targets: Names = []
    """Each is tested apart. Default: all."""
    margin: Annotated[float, Field(gt=0)] | str | None = None
    """The largest difference that would not matter: in the metric's units or, as `"2%"`, a share
    of `against`'s value. Without one, no methods are found equivalent."""

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if isinstance(self.margin, str) and not PERCENT.fullmatch(self.margin):
            raise InputError(
                f'margin should be a number, or a share such as "2%", not {self.margin!r}.'
            )
        if len({*self.of, *self.against}) < len(self.of) + len(self.against):
            raise InputError("a contrast should name each method once.")
        return self

    def margin_at(self, value: float) -> float | None:
        """The margin in the metric's units, where `against` has this value."""
        given = self.margin
        return abs(value) * float(given[:-1]) / 100 if isinstance(given, str) else given


class Compare(Section):
    """What `wardround compare` does. `run` ignores it."""

    methods: Names = []
    """Unless `--methods` names them. Default: those of the contrasts."""
    seeds: int = Field(default=10, ge=1, le=10_000)
    """How many splits, from the study's seed on."""
    grid: dict[str, Any] = {}
    """Dotted study keys, each with a list of values for validation patients to choose among."""
    budget: int | None = Field(default=None, ge=1, le=10_000)
    """The most trials for each method and seed. Without a grid, each method's usual one is used."""
    curve: dict[str, Any] = {}
    """One dotted key with a list of numbers, such as `"labels.items" = [8, 16, 24]`. Each method
    runs at each, for a curve, Welch's test at each point and a two-way ANOVA."""
    leave_site_out: bool = False
    """Also run each method without each site, and score it there."""
    contrasts: dict[str, Contrast] = Field(default={}, exclude_if=lambda planned: not planned)
    """The differences to test, by name. They are corrected for their own number alone."""
