"""The kinds of target. Each module here with a subclass of `Outcome` adds one."""

from wardround.examples.arrays import Codebook, Columns
from wardround.examples.encoding import Encoding
from wardround.outcomes.outcome import KINDS, Outcome
from wardround.plugins import import_modules

__all__ = ["KINDS", "Outcome", "outcome_of"]

import_modules(__name__)

RANGES = {name: x for kind in KINDS.values() for name, x in kind.metrics.ranges.items()}
HISTOGRAMS = {name for kind in KINDS.values() for name in kind.histograms}
ERRORS = tuple(name for kind in KINDS.values() for name in kind.metrics.errors)
"""The metrics for which lower is better."""


def outcome_of(
    columns: Columns,
    encoding: Encoding | None = None,
    codebook: Codebook | None = None,
    from_last_value: bool = False,
) -> Outcome:
    """The outcome of these columns; by default before any stage, and without a site's codes."""
    kind = KINDS[columns.kind]
    outputs = [(target, None) for target in range(len(columns.targets) * kind.ordered)]
    encoding = encoding or Encoding.blank(columns, [*outputs])
    return kind(columns, encoding, codebook or Codebook(), from_last_value)
