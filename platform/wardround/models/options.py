"""The types of options that several model families share."""

from typing import Annotated, Literal

from annotated_types import Ge

Widths = tuple[Annotated[int, Ge(1)], ...]
Encoder = Annotated[str, "Of images: `cnn`, `mlp`, `googlenet`, or a timm name such as `resnet50`."]
Pretrained = Annotated[bool | str, "`true` downloads the encoder's weights; or a file of them."]
Frozen = Annotated[bool, "Leave the image encoder as it is, and compute its features once."]
Precision = Annotated[
    Literal["auto", "float32", "bfloat16"],
    "Of training on images: `auto` is `bfloat16` on a GPU that has it, and for `progressive` also "
    "on such a CPU; else `float32`.",
]
