"""Finds statements in a hook's compiled code that cannot do what they seem to."""

import dis
import inspect
import itertools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

TENSORS = {"correct": (2, 3), **dict.fromkeys(("update", "combine", "compress_update"), (2,))}
"""The places of the arguments that a hook may mean to change, after `self` and its view."""
FROM_ROUND_ONE = {"start", "held_weights", "join", "task_loss", "loss", "penalty", "correct"}
FROM_ROUND_ONE |= {"report", "select", "combine", "update"}
Steps = list[dis.Instruction]


def slips(hook: str, function: Callable[..., Any]) -> Iterator[str]:
    """What is wrong with a hook, in words that follow its name."""
    code = inspect.unwrap(function).__code__
    steps = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG"]
    stored = {x.argval for x in steps if x.opname == "STORE_FAST"}
    given = code.co_varnames[: code.co_argcount]
    view, tensors = given[1:2], {given[i] for i in TENSORS.get(hook, ()) if given[i:]} - stored
    if hook in ("own", "correct") and _discards_last_argument(code, steps):
        yield f"gives `{given[-1]}` a value that nothing sees. Change it in place."
    for place in _methods_called_alone(steps):
        index, owner, method = steps[place - 2], steps[place - 1], steps[place].argval
        local = owner.argval if owner.opname.startswith(("LOAD_FAST", "LOAD_DEREF")) else None
        if (local in tensors and method[-1] != "_") or (local in view and method == "train"):
            yield f"drops the result of `{method}`, which changes nothing in place."
        if owner.opname == "BINARY_SUBSCR" and method[-1] == "_" and _is_mask(index):
            yield f"calls `{method}` on the copy that a mask selects. Assign to `x[mask]`."
    if hook == "start" and _first_asks_scratch(steps):
        yield "looks into `scratch`, which is empty when a round starts. Use `local`."
    counts = {"stage", "round"} if hook in FROM_ROUND_ONE else {"stage"}
    for a, b, c, d in zip(*(steps[i:] for i in range(4)), strict=False):
        zero = c.opname == "LOAD_CONST" and repr(c.argval) == "0" and d.opname == "COMPARE_OP"
        if zero and a.argval in view and b.opname == "LOAD_ATTR" and b.argval in counts:
            yield f"compares `{b.argval}` with 0, but they count from 1."


def _discards_last_argument(code: CodeType, steps: Steps) -> bool:
    """Whether the last thing done with it is to give it a new value."""
    name, discarded, in_place = code.co_varnames[code.co_argcount - 1], False, False
    for step in steps:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval.endswith("_"):
            return False  # The new value may be the old one, changed in place.
        if name in (step.argval if isinstance(step.argval, tuple) else [step.argval]):
            discarded = step.opname == "STORE_FAST" and not in_place
        in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    return discarded


def _first_asks_scratch(steps: Steps) -> bool:
    """Whether it looks something up there before any write, or call that might write."""
    for step, after in itertools.pairwise(steps):
        if step.opname.startswith("CALL"):
            break
        if (step.opname, step.argval) == ("LOAD_ATTR", "scratch"):
            return after.opname == "CONTAINS_OP" or after.argval == "get"
    return False


def _methods_called_alone(steps: Steps) -> Iterator[int]:
    """Where the method is loaded, for each statement that only calls one."""
    for end, (call, after) in enumerate(itertools.pairwise(steps)):
        if call.opname.startswith("CALL") and after.opname == "POP_TOP":
            named = (i for i in range(end) if steps[i].opname in ("LOAD_ATTR", "LOAD_METHOD"))
            yield from [i for i in named if _start(steps[i]) == _start(call)][-1:]


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _is_mask(step: dis.Instruction) -> bool:
    """Whether the last step of an index makes a mask, as far as the code shows."""
    named = step.opname.startswith("LOAD_FAST") and step.argval == "mask"
    head = step.opname == "LOAD_ATTR" and step.argval == "head"
    return named or head or step.opname in ("COMPARE_OP", "UNARY_INVERT")
