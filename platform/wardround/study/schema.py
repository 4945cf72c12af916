"""A whole study, and the rules between its tables."""

from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from wardround.errors import InputError
from wardround.models import Basis, Model
from wardround.references import Arrangement
from wardround.strategy import Strategy
from wardround.study.data_keys import Data, Scaling, Sites, Split, Stream, Task
from wardround.study.run_keys import Compare, Engine, Pretraining, Training
from wardround.study.sections import Choice, Section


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

    @field_validator("arms")
    @classmethod
    def _check_arms(cls, arms: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, arm in arms.items():
            if {"seed", "compare", "arms"} & arm.keys():
                raise InputError(f"'{name}' cannot set the seed, [compare] or other arms.")
            if not isinstance(arm.get("grid", {}), dict) or not isinstance(
                arm.get("strategies", []), list | dict
            ):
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
        if self.pretraining and self.training.batch_size < 2:
            raise InputError(
                "[pretraining] compares the pairs of a batch. Raise training.batch_size."
            )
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
