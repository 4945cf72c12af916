"""The server's questions about the model as it stands: how good is it, and how sure?"""

import torch

from wardround.protocol import Ask
from wardround.scenario.examples import Columns, Integers
from wardround.scoring import intervals
from wardround.scoring.metrics import measure
from wardround.server.federation import Federation


def score_stage(federation: Federation, columns: Columns) -> None:
    """Calibrates the intervals of scores, and then measures every stage's examples."""
    state, everyone = federation.state, range(len(federation.nodes))
    if columns.kind == "score":
        units = torch.from_numpy(state.encoding.units)
        given = state.intervals | {"half_widths": units}

        def histogram(split: str) -> Integers:
            total = federation.total(Ask.CALIBRATE, everyone, {"split": split}, **given)
            return total["histogram"].numpy()

        state.intervals["half_widths"] = torch.from_numpy(intervals.calibrate(histogram)) * units
    replies = [
        reply.parts() for reply in federation.ask(Ask.SCORE, everyone, {}, **state.intervals)
    ]
    labels = [reply.pop("labels") for reply in replies]
    state.scores[state.stage] = measure(replies, labels, columns, state.encoding)


def remember_if_best(federation: Federation) -> None:
    """Keeps the weights if their loss on the stage's validation examples is the lowest so far."""
    state = federation.state
    loss, examples = federation.total(Ask.VALIDATE, range(len(federation.nodes)), {})["loss"]
    if examples and ("loss" not in state.best or loss < state.best["loss"]):
        state.best = {"loss": loss, "weights": state.weights}
        state.best |= {f"buffers/{name}": buffer for name, buffer in state.buffers.items()}
