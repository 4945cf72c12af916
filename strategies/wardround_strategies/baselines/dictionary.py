"""Dictionary learning followed by regression, in place of the DMoPWC paper's MSMT."""

import warnings
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np
from annotated_types import Ge, Gt

from wardround.references import Baseline, Fitted, Rows
from wardround_strategies.baselines.linear import Ridge


@dataclass(frozen=True)
class Dictionary(Baseline):
    """Sparse codes over a dictionary that all stages share, then ridge. Needs pooled data."""

    search: ClassVar = {"atoms": (64, 16, 256), "sparsity": (0.02, 0.005, 0.1)}

    atoms: Annotated[int, Ge(1), "The dictionary's size."] = 64
    sparsity: Annotated[float, Gt(0), "The codes' l1 penalty, for inputs of unit length."] = 0.02
    per_stage: Annotated[bool, "A regression for each stage, instead of one for all."] = True

    def fit(self, rows: Rows, seed: int) -> Fitted:
        from sklearn.decomposition import MiniBatchDictionaryLearning

        if not rows.inputs.shape[1]:
            return Ridge().fit(rows, seed)
        alpha = self.sparsity * rows.inputs.shape[1] ** 0.5
        learner = MiniBatchDictionaryLearning(
            self.atoms,
            alpha=alpha,
            max_iter=5,
            fit_algorithm="cd",
            transform_algorithm="lasso_cd",
            random_state=0,
        )

        def coded(own: Rows) -> Rows:
            if not len(own.truth):
                return replace(own, inputs=np.zeros((0, self.atoms)))
            with warnings.catch_warnings(action="ignore"):
                return replace(own, inputs=learner.transform(own.inputs))

        with warnings.catch_warnings(action="ignore"):
            learner.fit(rows.inputs)
        regression = Ridge(per_stage=self.per_stage).fit(coded(rows), seed)
        weights = {name.replace("weight", "codes"): x for name, x in regression.weights.items()}
        weights["atoms"] = learner.components_
        return Fitted(lambda asked: regression.predict(coded(asked)), weights)
