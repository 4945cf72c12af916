"""A whole study, and the rules between its tables."""

import re
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from wardround.errors import InputError
from wardround.examples.arrays import Columns, reference_name
from wardround.models import Basis, Model
from wardround.outcomes import KINDS, Outcome
from wardround.plugins import MOVED, load_file
from wardround.references import Arrangement
from wardround.strategy import Solver, Strategy, expanded, needs_rounds, watches
from wardround.study.compare_keys import Compare
from wardround.study.data_keys import TABLES, Data, Scaling, Sites, Split, Stream, Task
from wardround.study.default_model import with_default_model
from wardround.study.form_keys import Form
from wardround.study.label_keys import Graders, Labels
from wardround.study.report_keys import Report
from wardround.study.run_keys import Curriculum, Engine, Pretraining, Training
from wardround.study.sections import Choice, Section
from wardround.study.site_keys import Faults, Privacy, Quorum
from wardround.study.source_defaults import with_source_defaults

RESERVED = ("table", "image", "merge", "output", "predictions")
MOST_STARTED = 1024


class Study(Section):
    """Everything that determines a run, apart from the table's contents."""

    seed: int = 0
    """Names every random choice: splits, sites, first weights and batches."""
    plugins: list[Path] = []
    """Python files to load. One beside a study file is listed here once the study names it."""
    data: Data
    forms: dict[str, Form] = {}
    task: Task = Task()
    split: Split = Split()
    sites: Sites | None = None
    stream: Stream = Stream()
    labels: Labels | None = None
    graders: Graders | None = None
    scaling: Scaling = Scaling()
    model: Choice = Field(default=Choice(name="basis"), validate_default=True)
    """`name`, then that model's options. Default: `basis`, or with images `analytic`; but `siamese`
    with comparisons, `node` for pre-training on images, and `progressive` with volumes or a form
    that is retired."""
    pretraining: Pretraining | None = None
    curriculum: Curriculum | None = None
    training: Training = Training()
    strategies: list[Choice] = Field(default=[Choice(name="default")], validate_default=True)
    """Each a `name` and its options. They compose in order. Default: `default`; `[]` is FedAvg."""
    report: Report | None = Field(default=None, exclude_if=lambda keys: keys is None)
    privacy: Privacy | None = None
    quorum: Quorum = Quorum()
    faults: Faults | None = None
    engine: Engine = Engine()
    compare: Compare = Compare()
    arms: dict[str, dict[str, Any]] = {}
    """Named sets of overrides, each of which `compare` can use as a method."""

    @model_validator(mode="before")
    @classmethod
    def _default_model(cls, given: Any) -> Any:
        return with_default_model(given) if isinstance(given, dict) else given

    @model_validator(mode="before")
    @classmethod
    def _load_plugins(cls, given: Any) -> Any:
        """Loads plug-ins, and adds a scenario's defaults. It runs before the validator above."""
        if not isinstance(given, dict):
            return given
        for path in given["plugins"] if isinstance(given.get("plugins"), list) else ():
            load_file(Path(str(path)))
        return with_source_defaults(given)

    @field_validator("forms")
    @classmethod
    def _check_forms(cls, forms: dict[str, Form]) -> dict[str, Form]:
        for name in forms:
            if not re.fullmatch(r"\w+", name) or name in RESERVED:
                raise InputError(
                    f"'{name}' cannot name a form. Use letters, digits and _, but not table, "
                    "image, merge, output or predictions."
                )
        return forms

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

    @field_validator("arms")
    @classmethod
    def _check_arms(cls, arms: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, arm in arms.items():
            if {"seed", "compare", "arms"} & arm.keys():
                raise InputError(f"'{name}' cannot set the seed, [compare] or other arms.")
            grid, strategies = arm.get("grid", {}), arm.get("strategies", [])
            if not (isinstance(grid, dict) and isinstance(strategies, list | dict)):
                raise InputError(f"in '{name}', grid should be a table and strategies a list.")
        return arms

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
        for name, form in self.forms.items():
            if not (form.named or form.pictures or data.store) and form.table is None:
                raise InputError(f"the form '{name}' needs columns, fields, images or a table.")
        if data.wide and not data.patient:
            raise InputError("a wide table needs data.patient.")
        if data.heads and ("heads" not in data.outcome.takes or self.task.forecasts):
            raise InputError('data.heads needs kind = "class" and predict = "same-visit".')
        if data.levels and "levels" not in data.outcome.takes:
            raise InputError('data.levels needs kind = "grade".')
        if sum(x is not None for x in (data.table, data.synthetic, data.source)) > 1:
            raise InputError("give only one of data.table, data.synthetic and data.source.")
        return self

    @model_validator(mode="after")
    def _suits_the_outcome(self) -> Self:
        data, task, event, timed = self.data, self.task, self.data.outcome.timed, self.outcome.timed
        problems = {
            'predict = "horizon" and horizons = [...] need each other.': not timed
            and (task.predict == "horizon") != bool(task.horizons),
            'data.follow_up, data.censored and predict = "risk" need kind = "event".': not event
            and (data.follow_up or data.censored or task.predict == "risk"),
            "an event needs data.follow_up, or visits with data.patient and data.time.": event
            and not (
                data.follow_up or (data.patient and data.time and task.predict != "same-visit")
            ),
            f'an event has no predict = "{task.predict}". Leave that key out.': event
            and task.predict not in (None, "risk", "same-visit"),
            "an event or an onset is of one target. Its values tell causes apart.": timed
            and data.targets[1:],
            "a class has no order. Name its label in task.reaches.": task.falls_to is not None
            and not data.outcome.ordered,
            "graders, [pretraining] and trajectories are not for events or onsets.": timed
            and (data.has_labels or self.labels or self.pretraining or task.trajectories),
        }
        for problem in (problem for problem, applies in problems.items() if applies):
            raise InputError(problem)
        return self

    @model_validator(mode="after")
    def _suits_the_labels(self) -> Self:
        data, compared = self.data, self.data.comparisons is not None or self.graders
        problems = {
            "label files need data.item, the column that names the rows.": not data.item
            and (data.grades is not None or data.comparisons is not None),
            "graders' labels are of one target.": (data.has_labels or self.graders)
            and data.targets[1:],
            "[graders] simulates labels, but the study names real ones.": self.graders
            and data.has_labels,
            'simulated graders need data.kind = "grade".': self.graders
            and "graders" not in data.outcome.takes,
            'comparisons need an order: set data.kind = "grade" or "score".': compared
            and "comparisons" not in data.outcome.takes,
            'comparisons and [labels] need task.predict = "same-visit".': (compared or self.labels)
            and self.task.forecasts,
            "a curriculum cannot split comparisons. Remove [curriculum].": compared
            and self.curriculum,
            "comparisons need a training.batch_size of at least 2.": compared
            and self.training.batch_size < 2,
            'a stream by "labels" needs a label file.': self.stream.by == "labels"
            and not data.has_labels,
        }
        for problem in (problem for problem, applies in problems.items() if applies):
            raise InputError(problem)
        return self

    @model_validator(mode="after")
    def _suits_the_stream(self) -> Self:
        data, stream = self.data, self.stream
        if not (stream.relabels or stream.by == "class"):
            return self
        what = f'incremental = "{stream.incremental}"' if stream.relabels else "a stream by class"
        later = self.task.predict != "same-visit" and data.patient and data.time
        problems = {
            f'{what} needs data.kind = "class".': "heads" not in data.outcome.takes
            if stream.relabels
            else not data.outcome.labelled or data.outcome.timed,
            f"{what} needs one target.": data.targets[1:],
            f'{what} needs task.predict = "same-visit".': later,
            f"{what} is not for graders' labels.": data.has_labels or self.graders or self.labels,
            f"{what} cannot go with data.heads. Remove one.": stream.relabels and data.heads,
        }
        for problem in (problem for problem, applies in problems.items() if applies):
            raise InputError(problem)
        return self

    @property
    def outcome(self) -> type[Outcome]:
        """What the model predicts. `data.outcome` is what the targets' columns hold."""
        return KINDS["onset"] if self.task.predict == "onset" else self.data.outcome

    @property
    def positive(self) -> list[str]:
        """The labels that are declared to be the yes of a yes/no outcome."""
        return (self.report or Report()).positive

    @property
    def timed(self) -> bool:
        """Whether visits have a time. Without a column, follow-up runs from zero."""
        return bool(self.data.time or self.outcome.timed)

    @property
    def reference(self) -> str:
        """The name of the forecast that needs no model."""
        return reference_name(self.outcome.timed, self.task.forecasts)

    @property
    def compares(self) -> bool:
        """Whether comparisons train the model."""
        return self._has_comparisons and not self.arrangement().baseline

    @property
    def _has_comparisons(self) -> bool:
        simulated = self.graders and set(self.graders.gives) != {"classes"}
        has = simulated or self.data.comparisons is not None
        return bool(has and (self.labels or Labels()).alpha < 1)

    @model_validator(mode="after")
    def _suits_the_model(self) -> Self:
        data, pictures = self.data, list(self.pictures().values())
        model, learns = self.architecture(), not self.arrangement().baseline
        if learns and pictures and not (model.sees or model.blocks):
            raise InputError(
                f"the model '{self.model.name}' cannot read images. "
                "Use 'analytic', 'node', 'progressive' or 'siamese'."
            )
        if learns and not model.blocks and any(x.volumes for x in pictures):
            raise InputError("volumes need the model 'progressive'.")
        if learns and pictures[1:] and not (model.blocks or model.fixed_features):
            raise InputError("several forms of images need the model 'analytic' or 'progressive'.")
        if learns and not model.blocks and any(form.retired for form in self.forms.values()):
            raise InputError("only the model 'progressive' can retire a form.")
        if learns and self.pretraining and not model.pretrainable:
            raise InputError("[pretraining] needs the model 'node', with its ODE.")
        forecasts = self.task.predict != "same-visit" and data.patient and data.time
        if self.pretraining and not forecasts:
            raise InputError("[pretraining] needs a forecast, with data.patient and data.time.")
        if self.pretraining and self.training.batch_size < 2:
            raise InputError(
                "[pretraining] compares the pairs of a batch. Raise training.batch_size."
            )
        sgd = self.training.filled(self.deep).optimizer == "sgd"
        if sgd and self.training.learning_rate == "auto" and not model.twice_differentiable:
            raise InputError("with the adjoint, SGD needs a number for training.learning_rate.")
        return self

    @model_validator(mode="after")
    def _suits_the_strategies(self) -> Self:
        single = self.outcome.labelled and not (self.data.targets[1:] or self._has_comparisons)
        for part in self.method():
            name = type(part).__name__
            if part.needs_labels and not single:
                raise InputError(f"{name} needs one target of classes or grades, and no pairs.")
            if part.needs_matrices and self.fewest > 1:
                raise InputError(
                    f"{name} sends sums that may describe few patients, which [privacy] forbids."
                )
        return self

    @property
    def fewest(self) -> int:
        """The fewest patients behind anything that leaves a site; 0 without a rule."""
        return self.privacy.min_patients if self.privacy else 0

    @property
    def deep(self) -> bool:
        """Whether the study trains a deep model, for which plain SGD is a poor default."""
        first_order = not self.architecture().twice_differentiable
        return bool(self.pictures() or self.pretraining or first_order)

    @property
    def judges(self) -> bool:
        """Whether validation examples decide anything in training."""
        hooked = any(part.validates for part in self.method())
        return not self.solves and (self.training.keep_best or hooked)

    @property
    def watched(self) -> bool:
        """Whether the model is validated after each round, which takes a message of its own."""
        hooked = any(map(watches, self.method())) and not self.solves
        return self.judges or self.architecture().blocks or hooked

    def pictures(self) -> dict[str, Form]:
        """The forms of images and volumes."""
        keys = self.data.model_dump(include={"images", "image_file", "image_size", "preprocess"})
        first = {"image": Form(**keys)} if keys["images"] or keys["image_file"] else {}
        return first | {name: x for name, x in self.forms.items() if x.pictures and not x.masked}

    def arrangement(self) -> Arrangement:
        """The arrangement that the method's references and baseline ask for."""
        return Arrangement.of(self.method(), self.outcome)

    def architecture(self) -> Model:
        """The model's validated options."""
        for path in self.plugins:  # A worker gets the study without its validation.
            load_file(path)
        moved = MOVED.get(Path(str(self.model.options.get("pretrained"))))
        choice = self.model.model_copy(update={"pretrained": str(moved)}) if moved else self.model
        model: Model = choice.create("models", Model)
        return model

    def method(self) -> list[Strategy]:
        """The strategies in order, with recipes replaced by their parts."""
        model = self.architecture()
        chosen = [choice.create("strategies", Strategy) for choice in self.strategies]
        return [part for strategy in chosen for part in expanded(strategy, model)]

    @property
    def unsolvable(self) -> str | None:
        """The reason why sums cannot give this study's weights, if there is one."""
        reasons = {
            "the privacy rule keeps a site's matrices from leaving it": self.fewest > 1,
            "comparisons have no sums": self._has_comparisons,
            f"a {self.data.kind} has no sums": not self.outcome.solvable,
        }
        return next((reason for reason, applies in reasons.items() if applies), None)

    @property
    def solves(self) -> bool:
        """Whether the weights are solved from sums, without rounds."""
        return any(isinstance(part, Solver) for part in self.method()) and not self.unsolvable

    def solves_start(self, columns: Columns) -> bool:
        """Whether a network's trajectories start from a solved `basis`: for scores, from sums."""
        plain = self.outcome.intervals and not (self.outcome.log_linear or self.unsolvable)
        offered = self.architecture().startable and any(part.starts for part in self.method())
        narrow = len(columns.numbers) <= MOST_STARTED
        return columns.trajectories and plain and offered and narrow and not self.curriculum

    def running(self, solved: bool) -> list[Strategy]:
        """The method as it runs: without what needs rounds if `solved`, and else with no solver."""
        if solved:
            return [Strategy() if needs_rounds(part) else part for part in self.method()]
        return [part.in_rounds() if isinstance(part, Solver) else part for part in self.method()]

    def without_tables(self) -> Self:
        """A copy that holds no rows and no paths to them."""
        named = {key: Path(key) for key in TABLES[1:] if getattr(self.data, key) is not None}
        data = self.data.changed(table=None, **named)
        own = {k: x.changed(table=Path(k)) for k, x in self.forms.items() if x.table is not None}
        return self.changed(data=data, forms=self.forms | own)

    def with_data(self, **changes: Any) -> Self:
        """A copy with other `[data]` values, such as another table."""
        given = {key: getattr(self.data, key) for key in self.data.model_fields_set}
        return self.changed(data=Data(**given | changes))
