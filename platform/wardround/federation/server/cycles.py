"""The cycles of a stage: passes over all its rows, or over its curricula from easy to hard."""

from typing import Any

import torch

from wardround.federation.messages import Rank
from wardround.federation.server.federation import Federation
from wardround.study import Study

FEWEST_CURRICULA = 3
"""The paper's rule: a batch that would make fewer is not split."""


def plan_cycles(study: Study, federation: Federation) -> list[dict[str, Any]]:
    """Plans a stage's cycles: the sites' `counts` of examples, and `facts` that select them."""
    state, options = federation.state, study.curriculum
    number = min(sum(state.counts) // options.size, options.most) if options else 0
    whole = [{"counts": state.counts, "facts": {}}] * study.training.cycles
    if number < FEWEST_CURRICULA:
        return whole
    counts, losses = torch.zeros(number, len(state.counts)).long(), torch.zeros(number).double()
    for site, reply in federation.ask(Rank(number), state.trainers()):
        counts[:, site] = reply.examples
        losses += reply.losses
    if counts[0].count_nonzero() < len(state.trainers()):  # No site is to be left out for them.
        return whole
    order = (losses / counts.sum(1)).argsort(stable=True).tolist()
    return study.training.cycles * [
        {"counts": counts[i].tolist(), "facts": {"curricula": number, "curriculum": i}}
        for i in order
    ]
