"""The keys of a form. Their descriptions are the study reference."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from wardround.errors import InputError
from wardround.study.sections import Names, Section, path_or_frame


class Entry(Section):
    """The schema of one of a form's fields."""

    type: Literal["number", "integer", "category"] = "number"
    """Default: `category` if it has `categories`."""
    bounds: tuple[float, float] | None = None
    """`[low, high]`. They also scale the field, so that no record depends on another."""
    categories: list[str | int] | None = None
    """The values that it may have."""

    @model_validator(mode="before")
    @classmethod
    def _type_from_keys(cls, given: Any) -> Any:
        given = {"type": given} if isinstance(given, str) else given
        listed = isinstance(given, dict) and "categories" in given
        return {"type": "category"} | given if listed else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.bounds and (self.type == "category" or self.bounds[0] >= self.bounds[1]):
            raise InputError("bounds should be [low, high], of a number.")
        return self


class Form(Section):
    """A named group of columns, an image or a volume. A `progressive` model gives each a branch.

    It joins in the first stage that has it, and rows or whole sites may lack it. `data.images` is
    the form `image`; features that no form names, and the targets' past, are the form `table`.
    """

    table: Any = None
    """Its own file, or BIDS folder, joined by patient and, if it has the column, by time. Default:
    the form of this name in `data.store`; or else its columns are in `data.table`."""
    fields: dict[str, Entry] = {}
    """Its schema: `name = { type, bounds, categories }`. They are its columns too."""
    invalid: Literal["refuse", "missing"] = "refuse"
    """What a value that breaks the schema is."""
    missing: Literal["impute", "drop"] = "impute"
    """A gap is filled from an earlier visit or by the centre, beside a flag; or drops its row."""
    masked: bool = False
    """Leave the form out of the study. Its rows stay where they are."""
    columns: Names = []
    """Names or globs. They are features too. Default: all that its own table has."""
    images: str | None = None
    """As `data.images`. Volumes are NIfTI or `.npy` files."""
    image_file: Path | None = None
    """As `data.image_file`."""
    image_size: int | None = Field(default=None, ge=8, le=2048)
    """As `data.image_size`. For volumes the default is at most 64, and the limit 256."""
    preprocess: str | None = None
    """As `data.preprocess`."""
    volumes: bool = False
    """The images have three dimensions."""
    field: int | None = Field(default=None, ge=8, le=512)
    """For NIfTI: the millimetres a side that are kept, about the centre. Default: the least power
    of two that holds every scan."""
    retired: int | None = Field(default=None, ge=2)
    """The stage from which the form is no longer to be had. Its branch is then cut out."""

    _files = field_validator("image_file", "table")(path_or_frame)

    @property
    def named(self) -> list[str]:
        """The columns that the form names."""
        return [*self.columns, *self.fields, *filter(None, [self.images])]

    @property
    def pictures(self) -> bool:
        return bool(self.images or self.image_file)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.columns or self.fields) and self.pictures:
            raise InputError("a form has either columns or images.")
        if not self.pictures and (self.volumes or self.image_size):
            raise InputError("volumes and image_size are for a form of images.")
        if self.volumes and (self.image_size or 0) > 256:
            raise InputError("the limit on a volume's image_size is 256.")
        return self
