"""Looks inside a strategy's loss, once, for parts that could not teach what they were meant to."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from wardround.errors import HookError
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
EVERY_PAIR = (
    "it combines the shapes [examples] and [examples, 1], which pairs each example with every "
    "other. `outputs` and the batch's `truth` and `measured` have a column for each target."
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
    if "weights" in words_of(type(strategy), Strategy) and None in _addends(term.grad_fn):
        with suppress(Exception):  # Not every hook can be called twice, and that is no fault.
            if _adds_fixed_weights(getattr(strategy, hook), site, arguments):
                return CONSTANT
    return None


class FirstCall(TorchFunctionMode):
    """Refuses to copy a gradient away, or to broadcast one of these `[n, 1]` against an `[n]`."""

    def __init__(self, *columns: Tensor) -> None:
        super().__init__()
        self._columns = [x for x in columns if x.shape[1:] == (1,) and len(x) > 1]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        listed = args[0] if func is torch.tensor and args and isinstance(args[0], list) else ()
        if any(getattr(x, "requires_grad", False) for x in listed):
            raise HookError("`torch.tensor` drops gradients. Use `torch.stack`, or detach first.")
        result, pair = func(*args, **(kwargs or {})), [x for x in args if isinstance(x, Tensor)]
        for column in (x for x in self._columns if any(x is own for own in pair)):
            unlike = [x for x in pair if x.requires_grad != column.requires_grad]
            square = getattr(result, "shape", None) == (len(column),) * 2
            if square and any(x.shape == column.shape[:1] for x in unlike):
                raise HookError(EVERY_PAIR)
        return result


def _adds_fixed_weights(hook: Callable[..., Any], site: Site, arguments: Sequence[Any]) -> bool:
    """Calls a hook again with a gradient for `site.weights`, to see if an addend has no other.

    No store, draw or buffer changes.
    """
    own = {name: getattr(site, name) for name in ("local", "scratch", "random")}
    own = copy.deepcopy(own, {id(site.network): site.network})
    fixed = site.weights.detach().requires_grad_()
    with site.network.aside(), seeded(fixed.device):
        site.network.module.eval()
        term = hook(replace(site, weights=fixed, **own), *arguments)
    addends = (_nodes(addend) for addend in _addends(term.grad_fn) if addend)
    return any(all(getattr(x, "variable", fixed) is fixed for x in nodes) for nodes in addends)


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
    if node._saved_dim % 2 == 0:  # Over the batch.
        return False
    while (node := _inputs(node)[0]) and node.name().startswith(("Div", "Mul")):
        pass
    return node is outputs.grad_fn


def _addends(node: Any) -> list[Any]:
    """The nodes of a sum's terms, with None for each constant."""
    name, inputs = (node.name(), _inputs(node)) if node else ("", [])
    if name == "MulBackward0" and None in inputs:
        return _addends(inputs[0] or inputs[1])
    if name in ("AddBackward0", "SubBackward0"):
        return [x for own in inputs for x in _addends(own)]
    return [node]
