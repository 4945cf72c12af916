"""Device helpers that let a step run on a GPU without waiting for it.

The host queues a GPU's work and runs ahead of it, until it reads a value back or makes an ordinary
copy to it. So whatever decides a shape or a loop (rows, visits, times, images' numbers) stays on
the host, and is `sent` when the device needs it too. On a CPU the same code copies nothing.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
import torch
from torch import Tensor

CPU = torch.device("cpu")
WORTH_THREADS = 2**20
HUGE = 2**20
"""NumPy asks for huge pages from this many floats on."""


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves a tensor to the device. From the host, the copy is queued and not waited for."""
    if tensor.device == device:
        return tensor
    if tensor.is_cpu and device.type == "cuda":
        # Torch keeps a pinned block from being reused until the copy from it is done.
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)


def fresh(like: Tensor) -> Tensor:
    """Allocates like `empty_like`; if large, in huge pages, which are first written 5x faster."""
    if like.is_cpu and like.numel() >= HUGE and like.dtype == torch.float32:
        size = like.numel()
        block = np.empty(size + 16, np.float32)
        start = -block.ctypes.data % 64 // 4  # Aligned as torch's are, or rounding might vary.
        return torch.from_numpy(block[start : start + size]).view(like.shape)
    return like.new_empty(like.shape)


def free_bytes(device: torch.device) -> int:
    """The free bytes of a GPU's memory, counting what torch holds but does not use."""
    held = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + held


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16. Emulated, that is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def mixed_precision(
    wish: str, device: torch.device, training: bool
) -> AbstractContextManager[object]:
    """The autocast context for an image encoder's `precision`. Weights and forecasts stay float32.

    Small dense layers and the ODE are left out. Their time goes into launching operations, to
    which casts would add, and bfloat16's three digits would lose a state's small increments.
    """
    mixed = training and (wish == "bfloat16" or (wish == "auto" and has_bfloat16(device)))
    return torch.autocast(device.type, torch.bfloat16) if mixed else nullcontext()


@contextmanager
def threads_for(values: float) -> Iterator[None]:
    """Keeps a block on one thread, if its operations each touch few values.

    OpenMP's threads spin while they wait for each other. They gain nothing on small tensors, and
    when another process wants the same cores they make such work forty times slower.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(before if values >= WORTH_THREADS else 1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
