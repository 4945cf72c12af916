"""Which pairs a grader is asked about next."""

import numpy as np
import torch
from scipy import stats

from wardround.analysis.grading.informative import most_informative
from wardround.seeds import some_pairs


def test_each_informative_pair_is_the_one_that_most_raises_the_determinant():
    random = np.random.default_rng(0)
    features, severity, pairs = (
        random.normal(size=(9, 3)),
        random.normal(size=9),
        some_pairs(9, 99, random),
    )
    chosen = most_informative(
        torch.tensor(features), torch.tensor(severity), pairs[:4], pairs[4:], 5
    )

    def determinant(own):
        x, d = (v[np.array(own)[:, 0]] - v[np.array(own)[:, 1]] for v in (features, severity))
        return np.linalg.det(np.eye(3) + x.T * stats.logistic.pdf(d) @ x)

    so_far = pairs[:4].tolist()
    for pair in chosen.tolist():
        others = [x for x in pairs.tolist() if x not in so_far]
        uses = np.bincount(np.ravel(so_far), minlength=9)
        assert pair == max(others, key=lambda x: (-uses[x].sum(), determinant([*so_far, x])))
        so_far.append(pair)
