"""The keys that say how a study is run. Their descriptions are the study reference."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from wardround.errors import InputError
from wardround.study.sections import Count, Section

Decay = Annotated[float, Field(ge=0, lt=1)]


class Training(Section):
    """Local training. A `progressive` model on images, with no `optimizer` named, has other
    defaults: `keep_optimizer = true` and `weight_decay = 0.1`."""

    rounds: Count = 10
    """Rounds per cycle."""
    participation: float = Field(default=1.0, gt=0, le=1, exclude_if=lambda share: share == 1)
    """The share of the stage's sites that train in a round, drawn anew each time; at least one."""
    cycles: int = Field(default=1, ge=1, le=1000)
    """Cycles of growth, training and pruning on each stage's rows, or on each curriculum."""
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
    schedule: Literal["constant", "cosine", "one-cycle", "steps"] | None = None
    """The rate over a cycle's rounds; `steps` divides it by ten at a half and at three quarters.
    Default: `cosine` for an `auto` rate, else `constant`."""
    momentum: float = Field(default=0.0, ge=0, lt=1)
    """For SGD."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """For Adam and AdamW."""
    keep_optimizer: bool | Literal["always"] = False
    """A site keeps its momentum or Adam's moments through a cycle, instead of for one round; or
    `always`, from stage to stage."""
    weight_decay: float = Field(default=0.0, ge=0)
    """As in PyTorch: added to the gradient, but decoupled in AdamW."""
    keep_best: bool = False
    """Go on from the round of the lowest validation loss, instead of the last."""
    augment: list[Literal["shift", "flip", "brightness"]] | None = None
    """Random changes to training images: `shift`, `flip`, `brightness`. Default: `shift` for a
    `progressive` model, else none."""
    minutes: float | None = Field(default=None, gt=0)
    """Training ends with the round that passes this wall time; later stages are only scored."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.local_epochs and self.local_steps not in (None, "auto"):
            raise InputError("give local_epochs or local_steps, not both.")
        if self.momentum and self.optimizer not in (None, "sgd"):
            raise InputError('momentum needs optimizer = "sgd".')
        return self

    def filled(self, deep: bool = False, blocks: bool = False) -> Self:
        """Returns a copy with the defaults that depend on other keys filled in."""
        steps = None if self.local_epochs else self.local_steps or "auto"
        schedule = self.schedule or ("cosine" if self.learning_rate == "auto" else "constant")
        optimizer = self.optimizer or ("adamw" if deep and not self.momentum else "sgd")
        keys: dict[str, Any] = {"augment": ["shift"]} if deep and blocks else {}
        if keys and not self.optimizer and optimizer == "adamw":
            keys |= {"keep_optimizer": True, "weight_decay": 0.1}
        keys = {key: value for key, value in keys.items() if key not in self.model_fields_set}
        return self.changed(**keys, optimizer=optimizer, local_steps=steps, schedule=schedule)


class Curriculum(Section):
    """Splits each large stage into curricula with every label, and trains from easy to hard."""

    size: Count = 1000
    """The fewest training examples in one. A stage with under three times this is not split."""
    most: int = Field(default=10, ge=3, le=1000)
    """The most in a stage."""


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
    """For `simclr`: a month in the table's unit. Default: 30.44 for dates, else a twelfth of
    the typical gap."""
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
    address: str | None = Field(default=None, pattern=r"^(auto|[\w.\[\]:-]+:\d+)$")
    """For `ray`: the `host:port` of a running cluster's head, or `auto`, to use that instead."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU when there is one."""
    workers: Count | None = None
    """Ray actors, each hosting many sites. Default: one per core, at most 8 a node."""
    memory_gb: float | None = Field(default=None, gt=0)
    """Start no more workers than are expected to fit in this, in all."""
    gpu_share: float | None = Field(default=None, gt=0, le=1)
    """The share of a GPU per Ray actor. Default: the GPUs, divided evenly."""
    checkpoint_seconds: float | None = Field(default=None, ge=0)
    """Work between checkpoints, besides the one at each stage's end. Default: 5, or twenty times
    as long as a checkpoint takes."""

    @model_validator(mode="before")
    @classmethod
    def _ray_for_an_address(cls, given: Any) -> Any:
        addressed = isinstance(given, dict) and given.get("address")
        return {"name": "ray"} | given if addressed else given
