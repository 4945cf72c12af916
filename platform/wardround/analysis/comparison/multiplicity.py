"""The correction for testing many pairs of methods."""

import gc

import numpy as np
from statsmodels.stats.multitest import multipletests

from wardround.examples.arrays import Floats

ROUNDING = 1e-5
"""Two methods closer than this share of their values are the same, whatever a test says."""


def holm(p: Floats) -> Floats:
    """Holm's adjusted p-values. An undefined one counts as 1."""
    gc.freeze()  # statsmodels collects garbage here, which would scan all of torch.
    try:
        return np.asarray(multipletests(np.nan_to_num(p, nan=1.0), method="holm")[1])
    finally:
        gc.unfreeze()
