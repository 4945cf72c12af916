"""Reads the autograd graph of a strategy's loss, for parts that could teach nothing."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from wardround.learning.network import seeded
from wardround.strategy.contract import Strategy
from wardround.strategy.reflection import words_of
from wardround.strategy.views import Site

DETACHED = (
    "its result does not depend on the weights that are training. Compute it from the hook's "
    "arguments, and call other weights through `site.teacher`."
)
CONSTANT = (
    "a term of it is made of `site.weights`, which stay as they are during a round, so it would "
    "change nothing. `penalty` gets the weights that are training."
)
ONE_OUTPUT = (
    "a softmax of one output is constant. Two labels share an output, so use "
    "`site.logits(outputs, batch)` and, for the truth, `site.outcome.responses(batch)`."
)


def term_fault(
    strategy: Strategy,
    hook: str,
    site: Site,
    arguments: Sequence[Any],
    term: Tensor,
    training: Sequence[Tensor],
) -> str | None:
    """Why a hook's result, or a part of it, has no effect on the tensors in `training`."""
    slopes = torch.autograd.grad(term.sum(), training, retain_graph=True, allow_unused=True)
    if all(slope is None for slope in slopes):
        return DETACHED
    outputs = arguments[-1]
    if outputs.shape[1:] == (1,) and any(_softens(x, outputs) for x in _nodes(term.grad_fn)):
        return ONE_OUTPUT
    if "weights" in words_of(type(strategy), Strategy) and (constants := _constants(term.grad_fn)):
        with suppress(RuntimeError):  # As from `numpy`, which takes no tensor with a gradient.
            again = _with_live_weights(getattr(strategy, hook), site, arguments)
            return CONSTANT if _constants(getattr(again, "grad_fn", None)) < constants else None
    return None


def _with_live_weights(hook: Callable[..., Any], site: Site, arguments: Sequence[Any]) -> Any:
    """Calls a hook again, with a gradient for `site.weights`. No store, draw or buffer changes."""
    own = {name: getattr(site, name) for name in ("local", "scratch", "random")}
    own = copy.deepcopy(own, {id(site.network): site.network})
    with site.network.aside(), seeded(site.weights.device):
        site.network.module.eval()
        return hook(
            replace(site, weights=site.weights.detach().requires_grad_(), **own), *arguments
        )


def _inputs(node: Any) -> list[Any]:
    return [x for x, _ in node.next_functions]


def _nodes(root: Any) -> Iterator[Any]:
    waiting, seen = [root], {root, None}
    while waiting:
        if node := waiting.pop():
            yield node
            waiting += (new := {*_inputs(node)} - seen)
            seen |= new


def _softens(node: Any, outputs: Tensor) -> bool:
    """Whether a node is a softmax over each row of the outputs, at any temperature."""
    if "Softmax" not in node.name() or node._saved_result.shape != outputs.shape:
        return False
    while (node := _inputs(node)[0]) and node.name().startswith(("Div", "Mul")):
        pass
    return node is outputs.grad_fn


def _constants(node: Any) -> int:
    """How many of the addends of a sum have no gradient."""
    name, inputs = (node.name(), _inputs(node)) if node else ("", [])
    if name in ("AddBackward0", "SubBackward0"):
        return sum(_constants(x) if x else 1 for x in inputs)
    return sum(map(_constants, inputs)) if name == "MulBackward0" and None in inputs else 0
