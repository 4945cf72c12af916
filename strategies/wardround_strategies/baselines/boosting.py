"""Gradient-boosted trees, from scikit-learn."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from annotated_types import Ge, Gt

from wardround.references import Baseline, Fitted, Rows
from wardround_strategies.baselines.fitting import from_estimator, patient_folds

MOST_TREES, PATIENCE = 1000, 25


@dataclass(frozen=True)
class Boosting(Baseline):
    """Histogram gradient boosting on the encoded inputs. Needs pooled data."""

    search: ClassVar = {"depth": (3, 2, 4, 6), "rate": (0.05, 0.02, 0.1)}

    depth: Annotated[int, Ge(1), "Of each tree."] = 3
    rate: Annotated[float, Gt(0), "Shrinks each tree."] = 0.05
    trees: Annotated[
        Annotated[int, Ge(1)] | None, "Default: cross-validated among the training patients."
    ] = None

    def fit(self, rows: Rows, seed: int) -> Fitted:
        return from_estimator(
            lambda: self._trees(rows, self.trees or self._enough(rows, seed)), rows
        )

    def _trees(self, rows: Rows, count: int, stopping: bool = False) -> Any:
        from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

        return (HistGradientBoostingClassifier if rows.labels else HistGradientBoostingRegressor)(
            learning_rate=self.rate,
            max_iter=count,
            max_depth=self.depth,
            min_samples_leaf=min(max(len(rows.truth) // 20, 1), 20),
            early_stopping=stopping,
            n_iter_no_change=PATIENCE,
            random_state=0,
        )

    def _enough(self, rows: Rows, seed: int) -> int:
        """Chooses the number of trees: the mean over folds of the best number."""
        best = []
        for fit, held in patient_folds(rows, seed, 3):
            model, x, y = self._trees(rows, MOST_TREES, stopping=True), rows.inputs, rows.truth
            model.fit(x[fit], y[fit], X_val=x[held], y_val=y[held])
            best.append(model.validation_score_.argmax())
        return max(round(np.mean(best)), 1) if best else 100
