"""Calls a hook, and refuses a result that the engine could only ignore or misread."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import cosine_similarity

from wardround.errors import HookError, InputError
from wardround.learning.head import Head
from wardround.learning.inputs.batch import Batch
from wardround.learning.layout import Layout
from wardround.learning.parts import watching
from wardround.learning.training.penalties import Pull, Shrink
from wardround.strategy.contract import More, Revision, Strategy, overrides
from wardround.strategy.views import Moment, Server, Site

Check = Callable[[Any, Moment], bool]
MOST_ATTEMPTS = 1000


def call(strategy: Strategy, hook: str, moment: Moment, *arguments: Any) -> Any:
    """Calls a hook. An exception keeps its own traceback, and gets a note of where it happened."""
    version, options = moment.weights._version, _changeable(strategy)
    merged = arguments[0]._version if hook == "combine" else None
    try:
        with watching() as lost:
            result = getattr(strategy, hook)(moment, *arguments)
        if lost:
            raise HookError("assigning to the dict from `split` changes nothing. Use `copy_`.")
        if hook in ("regularise", "select") and isinstance(result, Iterable):
            result = result if isinstance(result, Tensor | str) else list(_drained(result))
        if merged is not None and result is None and arguments[0]._version != merged:
            raise HookError("it changed the sites' weights and returned None. Return their merge.")
        if moment.weights._version != version:
            raise HookError(
                "it changed the shared weights in place. Change a copy, and return that from "
                "`update` or in a `Revision` from `consolidate`."
            )
        if options and _changeable(strategy) != options:
            raise HookError("it changed an option. Keep state in `shared`, `private` or `local`.")
        _require_usable(strategy, hook, moment, result)
        if isinstance(moment, Server):
            _require_sound(hook, moment, result, arguments)
    except HookError as error:
        raise mistake(strategy, hook, moment, str(error)) from error
    except Exception as error:
        error.add_note(f"In {_where(strategy, hook, moment)}.")
        raise
    return result


def mistake(strategy: Strategy, hook: str, moment: Moment, what: str) -> HookError:
    """The error for what a hook did wrong, with where it happened."""
    return HookError(f"In {_where(strategy, hook, moment)}: {what}")


def require_tensors(store: Mapping[str, object], layout: Layout) -> None:
    for key, value in store.items():
        if not (isinstance(value, Tensor) and isinstance(key, str)):
            kind = type(value).__name__
            raise HookError(f"a store holds tensors by name, not a {kind} under {key!r}.")
        if (sizes := layout.indexed_sizes(key)) and [*value.shape[-len(sizes) :]] != sizes:
            raise HookError(f"{key!r} should end in axes of {sizes}, not {list(value.shape)}.")


def _where(strategy: Strategy, hook: str, moment: Moment) -> str:
    name = ".".join(filter(None, [type(strategy).__name__, hook]))
    place = f" at site '{moment.name}'" if isinstance(moment, Site) else ""
    return f"{name}{place}, stage {moment.stage}, round {moment.round}"


def _drained(items: Any) -> Iterator[Any]:
    """Yields the items, and then what a generator of them returns."""
    if (last := (yield from items)) is not None:
        yield from last if isinstance(last, list | tuple) else [last]


def _changeable(strategy: Strategy) -> list[str]:
    options = (x for name, x in vars(strategy).items() if name in strategy.__dataclass_fields__)
    return [repr(x) for x in options if isinstance(x, list | dict | set)]


def _require_usable(strategy: Strategy, hook: str, moment: Moment, result: Any) -> None:
    wanted, check = RESULTS[hook]
    if not check(result, moment):
        shape = f" of shape {list(result.shape)}" if isinstance(result, Tensor) else ""
        found = "a generator" if isinstance(result, Iterator) else type(result).__name__
        if isinstance(result, dict):
            found += " of " + ", ".join(sorted({type(x).__name__ for x in result.values()}))
        raise HookError(f"it should return {wanted}, not {found.removesuffix('Type')}{shape}.")
    if hook in ("loss", "penalty", "task_loss") and not learns(result) and _nonzero(result):
        if isinstance(moment, Site) and moment._step.fixed:
            raise InputError(
                f"{type(strategy).__name__} trains the model's features, and this one's are "
                'fixed. Choose another, such as model.name = "mlp".'
            )
        raise HookError(
            "its result has no gradient, so it would change nothing. Compute it from the hook's "
            "own arguments, `site.features` or `site.forward`, without `detach` or `item`."
        )
    if hook == "regularise" and any(_is_swapped(x, moment) for x in result if isinstance(x, Pull)):
        raise HookError("a `Pull` takes its strength first, and then the weights that it pulls to.")
    # Under the privacy rule they are logged or withheld, which is how a user tries that rule.
    readers = () if moment.fewest else READERS.get(hook, ())
    if readers and result and not any(overrides(strategy, reader) for reader in readers):
        raise HookError(f"nothing reads its tensors. They go to `{readers[0]}`, which is missing.")


def _require_sound(hook: str, server: Server, result: Any, arguments: tuple[Any, ...]) -> None:
    """Refuses what a hook at the server left behind or asked for, if it cannot be meant."""
    require_tensors(server.shared | server.private, server.model.network.layout)
    for key, x in server.shared.items():
        untrained = isinstance(x, nn.Parameter) and x.requires_grad and x.grad is None
        if untrained and all(x is not own for own in server.network.module.parameters()):
            raise HookError(
                f"nothing would train the parameter {key!r} in `shared`. Return it from "
                "`own_parameters` or, if it is to stay as it is, detach it."
            )
    again = isinstance(result, More) or (isinstance(result, Revision) and result.again)
    if again and server.attempt >= MOST_ATTEMPTS:
        raise HookError(
            f"it has asked for more {MOST_ATTEMPTS:,} times. It is called again until it stops "
            "asking; `server.attempt` counts the calls."
        )
    # Only the first weights are random, so that no change to them can be mistaken for them.
    if isinstance(result, Tensor) and (server.stage, server.round) == (1, 1):
        first = server.weights
        if hook == "decompress_update" and (result - first).norm() < first.norm() / 5:
            raise HookError("it should return the change to the weights, not the weights.")
        if hook in ("update", "combine") and _is_change(result, first, arguments[0]):
            raise HookError("it should return the weights, not a change to `server.weights`.")


def _is_swapped(pull: Pull, moment: Moment) -> bool:
    """Whether a pull's centre is a number or, in a first round, only its strength has signs."""
    strength, centre = pull.strength, pull.centre
    if not (moment.round == 1 and isinstance(strength, Tensor) and isinstance(centre, Tensor)):
        return not isinstance(centre, Tensor)
    return bool(centre.min() >= 0 and (strength < 0).sum() > strength.count_nonzero() / 4)


def _is_change(result: Tensor, before: Tensor, after: Tensor) -> bool:
    """Whether a result is small beside the weights, and lies nearer their change than them."""
    change = after.reshape(-1, len(before)).mean(0) - before
    along, across = (cosine_similarity(result.float(), x, 0).abs() for x in (change, before))
    return bool(max(result.norm(), change.norm()) < before.norm() / 2 and along > across)


def learns(term: object) -> bool:
    return isinstance(term, Tensor) and term.requires_grad


def _nonzero(term: Tensor | float) -> bool:
    return bool(term.any() if isinstance(term, Tensor) else term)


def _flat(result: Any, moment: Moment) -> bool:
    return isinstance(result, Tensor) and result.shape == moment.weights.shape


def _store(result: Any, moment: Moment) -> bool:
    return isinstance(result, dict) and all(isinstance(x, Tensor) for x in result.values())


def _term(result: Any, moment: Moment) -> bool:
    return result.numel() == 1 if isinstance(result, Tensor) else isinstance(result, Real)


def _terms(result: Any, moment: Moment) -> bool:
    return isinstance(result, list) and all(isinstance(x, Pull | Shrink) for x in result)


def _mask(result: Any, moment: Moment) -> bool:
    return _flat(result, moment) and not result.is_floating_point()


def _names(result: Any, moment: Moment) -> bool:
    assert isinstance(moment, Server)
    known = isinstance(result, list) and all(name in moment.sites for name in result)
    return known and len({*result}) == len(result)


def _ending(result: Any, moment: Moment) -> bool:
    if isinstance(result, Revision) and isinstance(moment, Server):
        return getattr(result.weights, "shape", None) == moment.model.weights.shape
    return isinstance(result, Head)


def _decision(result: Any, moment: Moment) -> bool:
    return not isinstance(result, Iterator | More)


def _optional(check: Check | type) -> Check:
    if isinstance(check, type):
        return lambda result, _: result is None or isinstance(result, check)
    return lambda result, moment: result is None or check(result, moment)


FLAT = "a tensor shaped like the weights"
NOTHING: tuple[str, Check] = "nothing", lambda result, _: result is None
STORE = "a dict of tensors, which may be empty", _store
TERM = "one number, such as a mean over the batch", _term
RESULTS: dict[str, tuple[str, Check]] = {
    **dict.fromkeys(("start", "prepare"), NOTHING),
    **dict.fromkeys(("report", "summarise", "review", "own_parameters", "compress_update"), STORE),
    **dict.fromkeys(("loss", "penalty"), TERM),
    **dict.fromkeys(("update", "decompress_update"), (FLAT, _flat)),
    **dict.fromkeys(("correct", "combine"), (f"{FLAT}, or None", _optional(_flat))),
    **dict.fromkeys(
        ("consolidate", "revise"),
        ("a `Revision` of all the weights, a `Head` or None", _optional(_ending)),
    ),
    "stop": ("True or False", _decision),
    "skip_rounds": ("True or False", lambda x, moment: x is not None and _decision(x, moment)),
    "regularise": ("a list of `Pull` and `Shrink` terms", _terms),
    "own": ("a dict of tensors, or None", _optional(_store)),
    "held_weights": ("a flat mask of True and False, or None", _optional(_mask)),
    "join": ("a `Batch`, as from `site.encode`, or None", _optional(Batch)),
    "task_loss": (
        "the mean loss, or each example's",
        lambda result, _: isinstance(result, Tensor) and result.dim() < 2,
    ),
    "select": ("a list of the names of sites, each once", _names),
    "extend": ("`More` or None", lambda result, _: not result or isinstance(result, More)),
}
"""What each hook should return, in words and as a test."""
READERS = {"report": ("update",), "summarise": ("consolidate", "prepare")}
