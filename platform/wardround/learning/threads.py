"""Keeps small work on one thread.

OpenMP's threads spin while they wait for each other. They gain nothing on small tensors, and when
another process wants the same cores they make such work forty times slower.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

WORTH_THREADS = 2**20


@contextmanager
def threads_for(values: float) -> Iterator[None]:
    """For a block whose operations each touch about this many values."""
    before = torch.get_num_threads()
    torch.set_num_threads(before if values >= WORTH_THREADS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
