"""The keys about graders' labels. Their descriptions are the study reference."""

from typing import Literal

from pydantic import Field

from wardround.study.sections import Count, Section

Gift = Literal["classes", "comparisons", "both"]


class Labels(Section):
    """How graders' labels train the model, and which of them do."""

    loss: Literal["bradley-terry", "thurstone"] = "bradley-terry"
    """Of a comparison."""
    alpha: float = Field(default=0.5, ge=0, le=1)
    """The weight of a class label; a comparison has 1 - alpha. 0 or 1 leaves one kind out."""
    squash: bool = False
    """Pass the severity through a sigmoid, as the paper does."""
    share: float = Field(default=1.0, gt=0, le=1)
    """Use this share of each site's training items. The paper draws 0.6."""
    balanced: bool = False
    """Of those, use equally many of each grade, by the grader whose rarest grade is commonest."""
    items: Count | None = None
    """Of those, use at most this many at each site: the paper's experiment A."""
    count: Count | None = None
    """Use at most this many labels of each kind at each site: the paper's experiment B."""


class Graders(Section):
    """Simulated graders, who label the training items from the target, in place of label files.

    At each look a grader perceives the true grade's rank plus noise. A class label is that plus
    the grader's bias, rounded. A comparison goes to the item perceived as worse.
    """

    count: int = Field(default=3, ge=1, le=100)
    """At each site. Each labels everything."""
    noise: float = Field(default=0.5, ge=0)
    """The noise's standard deviation, in grades."""
    bias: float = Field(default=0.5, ge=0)
    """The standard deviation of a grader's personal bias."""
    site_bias: float = Field(default=0.0, ge=0)
    """And that of a bias which a site's graders share."""
    gives: list[Gift] = Field(default=["both"], min_length=1)
    """What the sites contribute, in turn: `classes`, `comparisons` or `both`."""
    pairs: int = Field(default=5000, ge=1, le=1_000_000)
    """The most pairs at a site. They are drawn at random."""
