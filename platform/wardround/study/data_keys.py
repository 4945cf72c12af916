"""The keys that say what the examples are. Their descriptions are the study reference."""

import itertools
import re
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_serializer, model_validator

from wardround.errors import InputError
from wardround.outcomes import KINDS, Outcome
from wardround.plugins import Group
from wardround.study.datasets import ReadDatasets, are_datasets, read_datasets
from wardround.study.sections import Choice, Count, Names, Section, path_or_frame

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[*sorted((x for x in KINDS if KINDS[x].declared), reverse=True)]  # Scores first.

DEFAULT_STAGES, MOST_BATCHES = 5, 100
TABLES = ("table", "grades", "comparisons")
"""The keys of `[data]` that may hold a DataFrame. Their contents count, and not their names."""
Order = Annotated[list[int | float | str], Field(min_length=1)]


def _unset(value: Any) -> bool:
    return value is None


class Data(Section):
    """The table, and what its columns mean."""

    table: Any = None
    """A text, Excel or Parquet file or a BIDS folder, relative to the study file. A name with `*`
    takes one file for each site. In Python, also a DataFrame, or torch `Dataset`s."""
    store: str | None = None
    """A folder of tables, or `mongodb://host/database`, that holds the `[forms]`."""
    sheet: str | None = None
    """Of a workbook. Default: the one with the study's columns."""
    header: list[str] | None = None
    """The columns' names, for a file that has none."""
    wide: dict[str, float] = {}
    """For a column per visit: each visit's start or end of the name, and its time."""
    synthetic: Choice | None = None
    """Instead of a table: a generated cohort's `name` and options."""
    source: Choice | None = None
    """Instead of a table: a scenario's `name` and options, such as a public data set's."""
    patient: str | None = None
    """The patient's id, unique within a site. Omitted: each row is one patient."""
    site: str | None = None
    """The hospital. Omitted: `[sites]` simulates them."""
    series: str | None = None
    """Tells apart several histories of one patient, such as two eyes. They are split together."""
    time: str | None = None
    """When the visit was: numbers in any unit, or dates."""
    targets: Names = Field(min_length=1)
    """The columns to predict. With graders' labels it is the reference, and may be left out."""
    kind: Kind = "score"
    """What the targets are: numbers, ordered grades, unordered classes, counts; or for an event
    the status at the end of follow-up, which is its cause unless it is `censored`."""
    follow_up: str | None = None
    """For an event: when it, or the censoring, happened; on the clock of `time`, or from 0.
    Omitted: each row has the status at its own time."""
    censored: list[str | float] | None = None
    """The statuses that mean no event. Default: 0, no, false, censored, alive and the like."""
    features: Names = []
    """Names or globs. A glob never takes a target, id, site, time, split or batch column."""
    categorical: Names = []
    """Features whose numbers are codes. Text columns are categorical anyway."""
    split: str | None = None
    """A column of `train`, `validation` and `test`. Omitted: `[split]` draws them."""
    item: str | None = None
    """Names a row. Without `patient`, it is the id in predictions.csv."""
    grades: Any = None
    """A file of `item, grader, grade`. A name with `*` takes several files; Python, a DataFrame."""
    graders: Names = []
    """Instead, or as well: the table's columns that each hold one grader's labels."""
    comparisons: Any = None
    """Likewise, a file of `first, second, grader, winner`: the more severe; empty for a tie."""
    images: str | None = None
    """A column of PNG or JPEG paths, relative to the table; or of positions in `image_file`."""
    image_file: Path | None = None
    """A `.npy` or `.npz` file of images. Without `images`, it has one for each row, in order."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """Pixels a side that a model sees. Default: 224, or an array's own size if that is less."""
    preprocess: str | None = None
    """What each image goes through once: `vessels`, a filter for fundus photographs, or the
    `module:name` of a torch module or a function."""
    heads: str | None = None
    """For classes: a column of tasks. Each has its own labels, and only those compete."""
    subgroups: Names | None = None
    """Columns by which `compare` breaks results down. Default: up to three categorical features."""
    levels: list[str | float] | None = None
    """Grades that are words, from lowest to highest."""
    bounds: dict[str, tuple[float, float]] = {}
    """`column = [low, high]`: scale this feature or target by its bounds instead of its rows. A
    target's forecasts and intervals keep within them."""
    missing: list[str | float] = []
    """Marks of a missing value besides the usual ones, such as `999`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it ambiguous."""
    date_format: str | None = None
    """A `strftime` pattern such as `%d/%m/%Y`, where the dates are ambiguous."""

    purged: list[str] = []
    """Hashes of patients whom `purge` has taken out. Their rows are ignored."""

    @field_validator("store", mode="before")
    @classmethod
    def _address(cls, store: Any) -> Any:
        if store is None or not str(store).startswith("mongodb"):
            return store and str(path_or_frame(store))
        if re.match(r"[^/]*//[^/@:]*:[^/]+@", store):
            raise InputError(
                "a password would end up in reports. Set WARDROUND_MONGODB_PASSWORD instead."
            )
        return store

    _files = field_validator("image_file", "grades", "comparisons")(path_or_frame)

    @field_validator("table")
    @classmethod
    def _rows(cls, table: Any) -> Any:
        return read_datasets(table) if are_datasets(table) else path_or_frame(table)

    @model_validator(mode="before")
    @classmethod
    def _target_from_labels(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = given | {"time": given.get("time") or "visit"} if given.get("wide") else given
        if "targets" in given:
            return given
        if given.get("grades") is not None or given.get("graders"):
            return {"targets": ["grade"], "kind": "grade"} | given
        return given if given.get("comparisons") is None else {"targets": ["severity"]} | given

    @property
    def outcome(self) -> type[Outcome]:
        return KINDS[self.kind]

    @property
    def has_labels(self) -> bool:
        """Whether the data has labels from graders."""
        return self.grades is not None or self.comparisons is not None or bool(self.graders)

    @field_validator("synthetic", "source")
    @classmethod
    def _fill(cls, chosen: Choice | None, info: ValidationInfo) -> Choice | None:
        group: Group = "scenarios" if info.field_name == "source" else "cohorts"
        return chosen and chosen.filled(group, object)

    def for_other_files(self) -> Self:
        """A copy without the keys that describe the main table's file alone."""
        return self.changed(header=None, sheet=None)

    def provider(self) -> Any:
        """The object that makes the `table()` and its `images()`, if no file holds them."""
        if isinstance(self.table, ReadDatasets):
            return self.table.provider(flatten=bool(self.features))
        if self.source:
            return self.source.create("scenarios", object)
        return self.synthetic and self.synthetic.create("cohorts", object)

    @field_validator("bounds")
    @classmethod
    def _ordered(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in bounds.items():
            if low >= high:
                raise InputError(f"'{name}' should be [low, high], not [{low}, {high}].")
        return bounds


class Task(Section):
    """What is predicted from what."""

    predict: Literal["next-visit", "same-visit", "horizon", "onset", "risk"] | None = None
    """Default: `next-visit` when `data.patient` and `data.time` are given, and no graders; for an
    event it is then `risk`, from each visit and the history so far."""
    reaches: float | str | None = None
    """For `onset`: the event is the first visit at which the target is this high or, if it is a
    class, has this label."""
    falls_to: float | str | None = None
    """Instead: the first at which it is this low."""
    from_last_value: bool = True
    """Let a next-visit model start from the last value, and learn the change."""
    history: bool = True
    """Give a next-visit model the times and the targets' past, besides the features."""
    trajectories: bool | None = None
    """Also train a next-visit model on pairs of visits further apart, so that it holds for any
    time ahead. Default: with `basis`, `analytic` and `node`."""
    ahead: int = Field(default=1, ge=1, le=1000)
    """How many visits, or points of the `schedule`, ahead to forecast."""
    schedule: list[float] | None = Field(default=None, min_length=2)
    """The planned times of visits. Each visit counts as the nearest, so a missed one is a gap.
    For dates, these are days from each patient's first visit."""

    horizons: list[Annotated[float, Field(gt=0)]] | None = Field(default=None, min_length=1)
    """For `horizon`, events and onsets: the times ahead, in the table's unit; for dates, in days.
    Default for the last two: the median follow-up."""
    window: float | None = Field(default=None, ge=0)
    """How far from a horizon its visit may be. Default: a quarter of the shortest horizon."""

    @property
    def forecasts(self) -> bool:
        return self.predict in ("next-visit", "horizon", "onset", "risk")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.reaches is not None) + (self.falls_to is not None) != (self.predict == "onset"):
            raise InputError(
                'predict = "onset" needs either reaches or falls_to, and they need it.'
            )
        if (self.horizons or self.predict in ("onset", "risk")) and (
            self.schedule or self.ahead > 1
        ):
            raise InputError("horizons take the place of a schedule and of ahead. Remove those.")
        if self.trajectories and not (self.history and self.predict in (None, "next-visit")):
            raise InputError('trajectories need predict = "next-visit", and the history.')
        return self

    @field_validator("schedule", "horizons")
    @classmethod
    def _in_order(cls, schedule: list[float] | None) -> list[float] | None:
        return schedule and sorted(set(schedule))


class Split(Section):
    """Shares of patients, drawn by a stable hash of (seed, real site, patient)."""

    test: float = Field(default=0.2, ge=0, lt=1)
    """Ignored with `data.split`."""
    validation: float | None = Field(default=None, ge=0, lt=1)
    """Default: 0.1; but 0 for grades and classes with `data.split`, whose own rows always win."""
    hold_out: str | float | None = None
    """A site that takes no part in training: all of its patients are test patients."""

    @model_validator(mode="after")
    def _leaves_training(self) -> Self:
        if self.test + (self.validation or 0) >= 1:
            raise InputError("test and validation leave no patients to train on. Lower them.")
        return self


class Sites(Section):
    """Simulated sites, for a table without `data.site`."""

    count: int = Field(default=4, ge=1, le=100_000)
    """How many."""
    partition: Literal["even", "size-skewed", "label-skewed", "feature-shifted"] = "even"
    """How the sites differ."""
    skew: float = Field(default=1.0, gt=0, le=100)
    """How much they differ; see the page on data."""
    alpha: float | None = Field(default=None, gt=0, le=1e9, exclude_if=_unset)
    """Instead of `skew`: the concentration of the Dirichlet draw that spreads each label over the
    sites. Lower is more skewed. It implies `label-skewed`."""

    @model_validator(mode="before")
    @classmethod
    def _skewed_by_alpha(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("alpha") is None:
            return given
        if "skew" in given:
            raise InputError("give alpha or skew, not both.")
        if given.get("partition", "label-skewed") != "label-skewed":
            raise InputError('alpha needs partition = "label-skewed".')
        return given | {"partition": "label-skewed"}

    @model_serializer(mode="wrap")
    def _without_idle_skew(self, dump: Any) -> Any:
        return {key: x for key, x in dump(self).items() if key != "skew" or not self.alpha}

    @property
    def concentration(self) -> float:
        return self.alpha or 0.5 / self.skew


class Stream(Section):
    """How examples arrive in stages."""

    by: Literal["visit", "time", "batch", "class", "labels", "none"] | None = None
    """Default: `time` for dates, `visit` for other times, `none` without a time. By `labels`,
    the label files' column `stage` alone decides."""
    stages: int | None = Field(default=None, ge=1, le=1000)
    """At most this many; later visits fall into the last. Default: what `edges` gives; one
    for each named batch, up to 100; else 5, or fewer if they would not have two classes each."""
    edges: list[float] | list[date] | list[datetime] | None = Field(default=None, max_length=999)
    """By time: where the second, third, ... stage starts. Default: about equal stages."""
    batch: str | None = None
    """By batch: a column that names each row's batch. Default: patients arrive at random."""
    order: Order | None = Field(default=None, exclude_if=_unset)
    """By class: every label, in the order in which they arrive. Default: sorted."""
    sizes: list[Count] | None = Field(default=None, min_length=1, exclude_if=_unset)
    """By class: how many labels each stage brings. Default: as equal as can be."""
    site_orders: Literal["shuffled"] | dict[str, Order] | None = Field(
        default=None, exclude_if=_unset
    )
    """By class: `shuffled` has each site meet the stages' groups of labels in an order of its own,
    drawn from the seed. Or `site = [labels]`, for the sites that do not follow `order`."""
    incremental: Literal["class", "task", "domain"] | None = Field(default=None, exclude_if=_unset)
    """By class. Default: `class`, in which all labels so far compete. With `task` only those of
    an example's own stage do, also by batch. With `domain` a label becomes its place in its
    stage's group."""

    @property
    def relabels(self) -> bool:
        """Whether the model learns other labels than the table's."""
        return self.incremental in ("task", "domain")

    @field_validator("order", mode="before")
    @classmethod
    def _flags_as_words(cls, order: Any) -> Any:
        words = isinstance(order, list)
        return [str(x).lower() if isinstance(x, bool) else x for x in order] if words else order

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        needs = {"edges": "time", "batch": "batch"}
        for name, by in (needs | dict.fromkeys(("order", "sizes", "site_orders"), "class")).items():
            if getattr(self, name) is not None and self.by != by:
                raise InputError(f"'{name}' needs by = \"{by}\".")
        by_batch = self.incremental == "task"
        if self.incremental and self.by not in ("class", *["batch"] * by_batch):
            either = ' or "batch"' * by_batch
            raise InputError(f'incremental = "{self.incremental}" needs by = "class"{either}.')
        if self.sizes and self.stages and self.stages < len(self.sizes):
            raise InputError(f"'sizes' gives {len(self.sizes)} stages. Change it, or 'stages'.")
        edges: list[Any] = self.edges or []
        if any(a >= b for a, b in itertools.pairwise(edges)):
            raise InputError("'edges' should rise from first to last.")
        return self


class Scaling(Section):
    """Departures from the usual scaling, for reproducing published recipes."""

    per_site: bool = False
    """Each site standardises its training features with its own rows of the stage. Validation and
    test examples keep the pooled scale."""
    dummies: bool = False
    """Code a category without its first level, and standardise the others like numbers."""
    intensities: bool = Field(default=False, exclude_if=lambda shared: not shared)
    """Many like columns, such as pixels, share one centre and scale, as they always do when the
    weights are solved. A source of flattened images sets it. Not under `[privacy]`."""
    targets: bool = True
    """`false` leaves scores in the table's units."""
