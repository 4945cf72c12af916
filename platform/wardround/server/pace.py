"""Turns a study's `[training]` into one round's instructions, settling what it leaves to `auto`."""

import math
from typing import Any

from wardround.learning.optimisers import Settings
from wardround.server.state import State
from wardround.study.schema import Training

ADAM_RATE = 0.003
MOST_SGD_RATE = 0.1
STEPS = 5, 500
CLIP = 3.0
"""Near a minimum a gradient's norm is at most sqrt(2 * curvature * loss). Three times the root of
the curvature is therefore reached only by outliers, or by a site that has begun to diverge."""


def needs_probe(training: Training) -> bool:
    return training.learning_rate == "auto" and training.optimizer == "sgd"


def instructions(training: Training, state: State) -> dict[str, Any]:
    """The facts of the next round's request."""
    rate, clip, steps = training.learning_rate, None, training.local_steps
    if needs_probe(training):
        sharpness = max(state.sharpness, 0.5 / MOST_SGD_RATE)
        rate, clip = (1 - training.momentum) * 0.5 / sharpness, CLIP * math.sqrt(sharpness)
    rate = ADAM_RATE if rate == "auto" else rate
    if training.schedule == "cosine":
        rate *= (1 + math.cos(math.pi * state.round / training.rounds)) / 2
    if steps == "auto":
        # The same number everywhere: a site's say is then its share of the examples, as intended.
        typical = sum(state.counts) / sum(count > 0 for count in state.counts)
        steps = min(max(math.ceil(typical / training.batch_size), STEPS[0]), STEPS[1])
    settings = Settings(training.optimizer, rate, training.momentum, training.weight_decay, clip)
    plan = {"epochs": training.local_epochs, "steps": steps, "optimiser": vars(settings)}
    return plan | {"round": state.round + 1}
