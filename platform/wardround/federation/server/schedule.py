"""Turns a study's `[training]` into one round's instructions, settling what it leaves to `auto`."""

import math
from collections.abc import Sequence
from dataclasses import replace

from wardround.federation.messages import Steps
from wardround.federation.server.state import Phase, State
from wardround.learning.training.optimisers import Settings
from wardround.study.run_keys import Training
from wardround.study.schema import Study

ADAM_RATE = 0.003
MOST_SGD_RATE = 0.1
STEPS = 5, 500
CLIP = 3.0
"""Near a minimum a gradient's norm is at most sqrt(2 * curvature * loss). Three times the root of
the curvature is therefore reached only by outliers, or by a site that has begun to diverge."""


def needs_probe(training: Training) -> bool:
    return training.learning_rate == "auto" and training.optimizer == "sgd"


def pretraining_of(study: Study) -> Training:
    """The pre-training phase, in the terms of `[training]`."""
    assert study.pretraining
    keys = study.pretraining.model_dump(include={"rounds", "local_epochs", "learning_rate"})
    keys |= study.training.model_dump(include={"batch_size", "weight_decay"})
    return Training(**keys, optimizer="adamw", schedule="one-cycle").filled()


def instructions(training: Training, state: State, counts: Sequence[int], done: int) -> Steps:
    """The next round's steps, when `done` rounds of its phase are over."""
    rate, clip, steps = training.learning_rate, None, training.local_steps
    if needs_probe(training):
        sharpness = max(state.sharpness, 0.5 / MOST_SGD_RATE)
        rate, clip = (1 - training.momentum) * 0.5 / sharpness, CLIP * math.sqrt(sharpness)
    share = rate_share(training, done) if state.phase.part < 0 else state.phase.rate
    rate = (ADAM_RATE if rate == "auto" else rate) * share
    if steps == "auto":
        # The same number everywhere: a site's say is then its share of the examples, as intended.
        typical = sum(counts) / sum(count > 0 for count in counts)
        steps = min(max(math.ceil(typical / training.batch_size), STEPS[0]), STEPS[1])
    rest = training.momentum, training.weight_decay, clip, training.betas
    settings = Settings(str(training.optimizer), rate, *rest)
    return Steps(training.local_epochs, steps, training.batch_size, optimiser=settings)


def further(training: Training, state: State) -> Steps:
    """The steps, at the full learning rate, that a strategy may take of its own."""
    return instructions(training, replace(state, phase=Phase(part=0)), state.rows, 0)


def rate_share(training: Training, done: int) -> float:
    """The schedule's share of the learning rate. One-cycle is PyTorch's, read at mid-round."""

    def between(start: float, end: float, share: float) -> float:
        return end + (start - end) * (1 + math.cos(math.pi * share)) / 2

    if training.schedule == "steps":
        return 0.1 ** sum(done >= at * training.rounds for at in (0.5, 0.75))
    if training.schedule == "one-cycle":
        at = (done + 0.5) / training.rounds
        return between(1 / 25, 1, at / 0.3) if at < 0.3 else between(1, 4e-6, (at - 0.3) / 0.7)
    return between(1, 0, done / training.rounds) if training.schedule == "cosine" else 1.0
