"""The keys of a study file. The descriptions are the study reference in docs/."""

import dataclasses
import itertools
import os
from datetime import date, datetime
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator
from pydantic.fields import FieldInfo

from wardround import plugins
from wardround.errors import InputError, suggest
from wardround.models import Basis, Model
from wardround.references import Arrangement
from wardround.strategy import Strategy

Count = Annotated[int, Field(ge=1)]
Names = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
DEFAULT_STAGES = 5


def choices(field: FieldInfo) -> tuple[str, ...]:
    """The words that a key may be, if it is a choice among words."""
    kind = field.annotation
    kinds = (
        [k for k in get_args(kind) if k is not NoneType] if get_origin(kind) is Union else [kind]
    )
    return get_args(kinds[0]) if len(kinds) == 1 and get_origin(kinds[0]) is Literal else ()


class Section(BaseModel):
    """A table of a study file. It refuses an unknown key with the nearest valid one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for name, value in given.items() if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                raise InputError(f"unknown key '{name}'. {suggest(name, cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[name].annotation is not bool:
                raise InputError(f"{name} cannot be {str(value).lower()}.")
            valid = choices(cls.model_fields[name])
            if valid and isinstance(value, str) and value not in valid:
                raise InputError(f"{name} cannot be '{value}'. {suggest(value, valid)}")
        return given


class Choice(BaseModel):
    """A plug-in's name, with its options as further keys."""

    model_config = ConfigDict(frozen=True, extra="allow")
    name: str

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given

    def create(self, group: plugins.Group, base: type) -> Any:
        plugin = plugins.create(group, self.name, self.model_extra or {})
        if not isinstance(plugin, base):
            raise InputError(f"'{self.name}' must be a subclass of wardround.{base.__name__}.")
        return plugin

    def filled(self, group: plugins.Group, base: type) -> "Choice":
        return Choice(name=self.name, **dataclasses.asdict(self.create(group, base)))


class Data(Section):
    """The table, and what its columns mean."""

    table: Any = None
    """A delimited text file, relative to the study file. In Python, also a DataFrame."""
    synthetic: Choice | None = None
    """Instead of a table: a generated cohort's `name` and options."""
    patient: str | None = None
    """The patient's id, unique within a site. Omitted: each row is one patient."""
    site: str | None = None
    """The hospital. Omitted: `[sites]` simulates them."""
    series: str | None = None
    """Tells apart several histories of one patient, such as two eyes. They are split together."""
    time: str | None = None
    """When the visit was: numbers in any unit, or dates."""
    targets: Names = Field(min_length=1)
    """The columns to predict."""
    kind: Literal["score", "grade", "class"] = "score"
    """What the targets are: numbers, ordered grades or unordered classes."""
    features: Names = []
    """Names or globs. A glob never takes a target, id, site, time, split or batch column."""
    categorical: Names = []
    """Features whose numbers are codes. Text columns are categorical anyway."""
    split: str | None = None
    """A column of `train`, `validation` and `test`. Omitted: `[split]` draws them."""
    item: str | None = None
    """Names a row. Without `patient`, it is the id in predictions.csv."""
    images: str | None = None
    """A column of PNG or JPEG paths, relative to the table; or of positions in `image_file`."""
    image_file: Path | None = None
    """A `.npy` or `.npz` file of images. Without `images`, it has one for each row, in order."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """Pixels a side that a model sees. Default: 224, or an array's own size if that is less."""
    subgroups: Names | None = None
    """Columns by which `compare` breaks results down. Default: up to three categorical features."""
    levels: list[str | float] | None = None
    """Grades that are words, from lowest to highest."""
    bounds: dict[str, tuple[float, float]] = {}
    """`column = [low, high]`: scale this feature or target by its bounds instead of its rows."""
    missing: list[str | float] = []
    """Marks of a missing value besides the usual ones, such as `999`."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it ambiguous."""
    date_format: str | None = None
    """A `strftime` pattern such as `%d/%m/%Y`, where the dates are ambiguous."""

    @field_validator("table", "image_file")
    @classmethod
    def _path_or_frame(cls, table: Any) -> Any:
        if isinstance(table, str | os.PathLike):
            return Path(os.path.realpath(os.path.expanduser(table)))  # noqa: PTH111
        if table is not None and not hasattr(table, "columns"):
            raise InputError(f"should be a file name or a DataFrame, not {table!r}.")
        return table

    @field_validator("synthetic")
    @classmethod
    def _fill_cohort(cls, cohort: Choice | None) -> Choice | None:
        return cohort and cohort.filled("cohorts", object)

    @field_validator("bounds")
    @classmethod
    def _ordered(cls, bounds: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in bounds.items():
            if low >= high:
                raise InputError(f"'{name}' should be [low, high], not [{low}, {high}].")
        return bounds


class Task(Section):
    """What is predicted from what."""

    predict: Literal["next-visit", "same-visit", "horizon"] | None = None
    """Default: `next-visit` when `data.patient` and `data.time` are given."""
    from_last_value: bool = True
    """Let a next-visit model start from the last value, and learn the change."""
    history: bool = True
    """Give a next-visit model the times and the targets' past, besides the features."""
    ahead: int = Field(default=1, ge=1, le=1000)
    """How many visits, or points of the `schedule`, ahead to forecast."""
    schedule: list[float] | None = Field(default=None, min_length=2)
    """The planned times of visits. Each visit counts as the nearest, so a missed one is a gap.
    For dates, these are days from each patient's first visit."""

    horizons: list[Annotated[float, Field(gt=0)]] | None = Field(default=None, min_length=1)
    """For `horizon`: the times ahead, in the table's unit; for dates, in days."""
    window: float | None = Field(default=None, ge=0)
    """How far from a horizon its visit may be. Default: a quarter of the shortest horizon."""

    @property
    def forecasts(self) -> bool:
        return self.predict in ("next-visit", "horizon")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.predict == "horizon") != bool(self.horizons):
            raise InputError('predict = "horizon" and horizons = [...] need each other.')
        if self.horizons and (self.schedule or self.ahead > 1):
            raise InputError("horizons take the place of a schedule and of ahead. Remove those.")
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


class Stream(Section):
    """How examples arrive in stages."""

    by: Literal["visit", "time", "batch", "none"] | None = None
    """Default: `time` for dates, `visit` for other times, `none` without a time."""
    stages: int | None = Field(default=None, ge=1, le=1000)
    """At most this many; later visits fall into the last. Default: 5, or what `edges` gives."""
    edges: list[float] | list[date] | list[datetime] | None = Field(default=None, max_length=999)
    """By time: where the second, third, ... stage starts. Default: about equal stages."""
    batch: str | None = None
    """By batch: a column that names each row's batch. Default: patients arrive at random."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, by in ("edges", "time"), ("batch", "batch"):
            if getattr(self, name) is not None and self.by != by:
                raise InputError(f"'{name}' needs by = \"{by}\".")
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
    targets: bool = True
    """`false` leaves scores in the table's units."""


class Training(Section):
    """Local training. Optimiser state starts afresh in each round."""

    rounds: Count = 10
    """Rounds per stage."""
    local_epochs: Count | None = None
    """Passes over a site's rows per round, instead of `local_steps`."""
    local_steps: Count | Literal["auto"] | None = None
    """Steps per round. Default: `auto`, one pass at an average site, within 5 to 500."""
    batch_size: Count = 32
    """Examples per step; a smaller site uses all it has."""
    optimizer: Literal["sgd", "adam", "adamw"] | None = None
    """As in PyTorch. Default: `sgd`, but `adamw` with images, pre-training or the adjoint."""
    learning_rate: Annotated[float, Field(ge=0, le=1e30)] | Literal["auto"] = "auto"
    """`auto`: for SGD, from the curvature of each stage's loss, with clipping; else 0.003."""
    schedule: Literal["constant", "cosine", "one-cycle"] | None = None
    """The rate over a stage's rounds. Default: `cosine` for an `auto` rate, else `constant`."""
    momentum: float = Field(default=0.0, ge=0, lt=1)
    """For SGD."""
    weight_decay: float = Field(default=0.0, ge=0)
    """As in PyTorch: added to the gradient, but decoupled in AdamW."""
    keep_best: bool = False
    """End each stage with its round of the lowest validation loss, instead of its last."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.local_epochs and self.local_steps not in (None, "auto"):
            raise InputError("give local_epochs or local_steps, not both.")
        if self.momentum and self.optimizer not in (None, "sgd"):
            raise InputError('momentum needs optimizer = "sgd".')
        return self

    def filled(self, deep: bool = False) -> Self:
        """With the defaults that depend on other keys."""
        steps = None if self.local_epochs else self.local_steps or "auto"
        schedule = self.schedule or ("cosine" if self.learning_rate == "auto" else "constant")
        return self.model_copy(
            update={
                "optimizer": self.optimizer or ("adamw" if deep and not self.momentum else "sgd"),
                "local_steps": steps,
                "schedule": schedule,
            }
        )


class Pretraining(Section):
    """LaTiM's self-supervised phase before a `node` model's first stage. It uses AdamW with a
    one-cycle schedule, and the batch size and weight decay of `[training]`."""

    method: Literal["simclr", "byol"] = "byol"
    """The form of the loss."""
    rounds: Count = 10
    """How many."""
    local_epochs: Count | None = None
    """Passes over a site's pairs of visits per round. Default: steps as for `auto`."""
    learning_rate: float = Field(default=0.003, gt=0, le=1e30)
    """At the schedule's peak."""
    every_stage: bool = False
    """Pre-train before each stage, on its new pairs."""
    delta: Literal["aligned", "unaligned", "fixed"] = "aligned"
    """For `simclr`: the time between the two views. `aligned` reads the first target."""
    month: float | None = Field(default=None, gt=0)
    """For `simclr`: a month in the table's unit. Default: a twelfth of the typical gap."""
    temperature: float = Field(default=0.2, gt=0)
    """For `simclr`."""
    backward: bool = True
    """For `byol`: also predict the earlier visit from the later (temporal consistency)."""
    decay: float = Field(default=0.99, ge=0, le=1)
    """For `byol`: the share of the moving-average target that is kept per local step."""
    centre: bool = True
    """For `byol`: subtract each batch's mean state first, so that collapse does not pay."""


class Engine(Section):
    """Where the sites run. It changes results by rounding only."""

    name: Literal["local", "ray"] = "local"
    """`local` runs in this process; `ray` starts a private Ray on this machine."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU when there is one."""
    workers: Count | None = None
    """Ray actors, each hosting many sites. Default: one per core, at most 8."""
    gpu_share: float | None = Field(default=None, gt=0, le=1)
    """The share of a GPU per Ray actor. Default: the GPUs, divided evenly."""
    checkpoint_seconds: float = Field(default=5.0, ge=0)
    """Work between checkpoints, besides the one at each stage's end."""


class Compare(Section):
    """What `wardround compare` does. `run` ignores it."""

    methods: Names = []
    """Unless `--methods` names them."""
    seeds: int = Field(default=10, ge=1, le=10_000)
    """How many splits, from the study's seed on."""
    grid: dict[str, Any] = {}
    """Dotted study keys, each with a list of values for validation patients to choose among."""
    budget: int | None = Field(default=None, ge=1, le=10_000)
    """The most trials for each method and seed. Without a grid, each method's usual one is used."""
    leave_site_out: bool = False
    """Also run each method without each site, and score it there."""


class Study(Section):
    """Everything that determines a run, apart from the table's contents."""

    seed: int = 0
    """Names every random choice: splits, sites, first weights and batches."""
    data: Data
    task: Task = Task()
    split: Split = Split()
    sites: Sites | None = None
    stream: Stream = Stream()
    scaling: Scaling = Scaling()
    model: Choice = Field(default=Choice(name="basis"), validate_default=True)
    """`name`, then that model's options. Default: `basis`, or `node` with images."""
    pretraining: Pretraining | None = None
    training: Training = Training()
    strategies: list[Choice] = Field(default=[Choice(name="default")], validate_default=True)
    """Each a `name` and its options. They compose in order. Default: `default`; `[]` is FedAvg."""
    engine: Engine = Engine()
    compare: Compare = Compare()
    arms: dict[str, dict[str, Any]] = {}
    """Named sets of overrides, each of which `compare` can use as a method."""

    @model_validator(mode="before")
    @classmethod
    def _images_mean_node(cls, given: Any) -> Any:
        data = given.get("data") if isinstance(given, dict) else None
        keys = dict(data) if isinstance(data, dict | Data) else {}
        model = given.get("model", {}) if keys.get("images") or keys.get("image_file") else None
        return given | {"model": {"name": "node"} | model} if isinstance(model, dict) else given

    @field_validator("model", mode="before")
    @classmethod
    def _name_from_options(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {"name": "basis" if given.keys() <= vars(Basis()).keys() else "mlp"} | given

    @field_validator("model")
    @classmethod
    def _fill_model(cls, model: Choice) -> Choice:
        return model.filled("models", Model)

    @field_validator("strategies")
    @classmethod
    def _fill_strategies(cls, strategies: list[Choice]) -> list[Choice]:
        return [strategy.filled("strategies", Strategy) for strategy in strategies]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        data = self.data
        if data.site and self.sites:
            raise InputError("[sites] simulates sites, but data.site names real ones. Remove one.")
        if self.task.forecasts and not (data.patient and data.time):
            raise InputError("a forecast needs data.patient and data.time.")
        if self.stream.by == "time" and not data.time:
            raise InputError("a stream by time needs data.time.")
        if self.stream.by == "visit" and data.patient and not data.time:
            raise InputError("a stream by visit needs data.time, to order the visits.")
        if data.levels and data.kind != "grade":
            raise InputError('data.levels needs kind = "grade".')
        if data.synthetic and data.table is not None:
            raise InputError("give data.table or data.synthetic, not both.")
        model, learns = self.architecture(), not self.arrangement().baseline
        if learns and (data.images or data.image_file) and not model.longitudinal:
            raise InputError(f"the model '{self.model.name}' cannot read images. Use 'node'.")
        if learns and self.pretraining and not getattr(model, "ode", False):
            raise InputError("[pretraining] needs the model 'node', with its ODE.")
        if self.pretraining and (
            self.task.predict == "same-visit" or not (data.patient and data.time)
        ):
            raise InputError("[pretraining] needs a forecast, with data.patient and data.time.")
        sgd = self.training.filled(self.deep).optimizer == "sgd"
        if sgd and self.training.learning_rate == "auto" and getattr(model, "adjoint", False):
            raise InputError("with the adjoint, SGD needs a number for training.learning_rate.")
        return self

    @property
    def deep(self) -> bool:
        """Whether plain SGD is a poor default."""
        images = self.data.images or self.data.image_file
        return bool(images or self.pretraining or getattr(self.architecture(), "adjoint", False))

    def arrangement(self) -> Arrangement:
        """What the method's references and baseline ask for."""
        return Arrangement.of(self.method(), self.data.kind)

    def architecture(self) -> Model:
        """The model's validated options."""
        model: Model = self.model.create("models", Model)
        return model

    def method(self) -> list[Strategy]:
        """The strategies in order, with recipes replaced by their parts."""
        chosen = [choice.create("strategies", Strategy) for choice in self.strategies]
        return [part for strategy in chosen for part in strategy.parts()]

    def with_data(self, **changes: Any) -> Self:
        """A copy with other `[data]` values, such as another table."""
        return self.model_copy(
            update={
                "data": Data(
                    **{k: getattr(self.data, k) for k in self.data.model_fields_set} | changes
                )
            }
        )
