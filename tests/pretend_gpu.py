"""A device that computes on the CPU, but is as strict as CUDA and notices what would wait for it.

Its tensors say that they are on `meta`, and hold a real one inside. So whole studies run on it,
and their results can be compared with the CPU's.
"""

from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CPU, DEVICE = torch.device("cpu"), torch.device("meta")
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
READS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
STATE = {"stepping": False, "rounds": 0}


class Waited(Exception):
    pass


def waits(what):
    if STATE["stepping"]:
        raise Waited(f"{what} waits for the device")


@contextmanager
def steps():
    """Within it, whatever would wait for a GPU fails."""
    STATE.update(stepping=True, rounds=STATE["rounds"] + 1)
    try:
        yield
    finally:
        STATE["stepping"] = False


class Far(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        far = torch.Tensor._make_wrapper_subclass(
            cls,
            inner.shape,
            inner.stride(),
            inner.storage_offset(),
            dtype=inner.dtype,
            device=DEVICE,
        )
        far.inner = inner
        return far

    def __repr__(self):
        return f"Far{tuple(self.shape)}"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


def _run(op, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    far, target = [x for x in tensors if isinstance(x, Far)], kwargs.get("device")
    if not far and target != DEVICE:
        return op(*args, **kwargs)
    _judge(op, args, kwargs, far, [x for x in tensors if not isinstance(x, Far)])
    given = {id(x.inner) if isinstance(x, Far) else id(x): x for x in tensors}
    args, kwargs = tree_map(lambda x: x.inner if isinstance(x, Far) else x, (args, kwargs))
    found = op(*args, **kwargs | ({"device": CPU} if target else {}))

    def wrapped(x):
        if not isinstance(x, torch.Tensor) or target == CPU:
            return x
        if op._schema.is_mutable and id(x) in given and given[id(x)].shape == x.shape:
            return given[id(x)]
        return Far(x)

    return tree_map(wrapped, found)


def _judge(op, args, kwargs, far, near):
    name = op.overloadpacket
    if name is aten._to_copy:
        if (far and kwargs.get("device") == CPU) or (near and not kwargs.get("non_blocking")):
            waits("a copy")
    elif name is aten.copy_:
        if near and not (isinstance(args[0], Far) and args[2:] == (True,)):
            waits("a copy")
    elif name in INDEXING and isinstance(args[0], Far):
        if any(x is not None and (x.is_cpu or x.dtype == torch.bool) for x in args[1]):
            waits("indexing by a mask, or from the host,")
        if args[2:] and torch.is_tensor(args[2]) and args[2].is_cpu and args[2].dim():
            raise RuntimeError(f"{op} mixes devices")
    elif far and any(x.dim() for x in near):
        raise RuntimeError(f"{op} mixes devices")
    elif READS.intersection(op.tags) or name is aten._linalg_check_errors:
        waits(op)


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return _run(op, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These would drop their values on the way to `meta`, before any operation is dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor and isinstance(args[0], Far):
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(x).long() if isinstance(x, list) else x for x in index)
            args = args[0], index, *args[2:]
        return function(*args, **kwargs)


@contextmanager
def present():
    with _Operations(), _Constructors():
        yield
