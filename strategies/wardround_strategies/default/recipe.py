"""The recipe that a study gets when it names no strategy."""

from dataclasses import dataclass, replace

from wardround.models import Model
from wardround.strategy import Strategy
from wardround_strategies.continual.prune import Prune
from wardround_strategies.default.curvature import Consolidation
from wardround_strategies.default.evidence import Evidence

PRUNING = Prune("units", "branch", share=0.2, tolerance=0.01, fewest=30)


@dataclass(frozen=True)
class Default(Strategy):
    """Keeps sums instead of old rows: `evidence` for fixed features, and `curvature` for a network.

    A `progressive` model is also pruned to twice its first size, and each branch to its need.
    """

    def parts(self, model: Model) -> list[Strategy]:
        if model.fixed_features:
            return [Evidence()]
        if not model.blocks:
            return [Consolidation()]
        # Frozen blocks would soon fill a budget.
        return [Consolidation(), replace(PRUNING, budget=None if model.freezes else "auto")]
