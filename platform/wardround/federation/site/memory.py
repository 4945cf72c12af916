"""A host's share of a GPU's memory, and what to change when memory runs out."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from wardround.errors import InputError
from wardround.study.run_keys import Engine
from wardround.study.schema import Study

MOST_WORKERS = 8
"""Ray's actors on a node, where the study does not say."""
GPU_FAILURES = ("CUDA error: out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC")
CPU_FAILURES = ("DefaultCPUAllocator", "std::bad_alloc")
"""Torch raises these as plain `RuntimeError`s."""


def own_share(engine: Engine) -> float:
    """The share of a GPU that one host can count on. Ray's actors claim theirs all at once."""
    if engine.name != "ray":
        return 1.0
    return engine.gpu_share or 1 / (engine.workers or MOST_WORKERS)


@contextmanager
def memory_advice(study: Study) -> Iterator[None]:
    """Turns running out of memory into an `InputError` that names the settings to change."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not (place := _exhausted(error)):
            raise
        # The frames hold the tensors that filled it, and a comparison goes on to other runs.
        traceback.clear_frames(error.__traceback__)
        remedies = "; or ".join(_remedies(study, place == "GPU"))
        raise InputError(f"The {place} ran out of memory. To need less, {remedies}.") from None


def _exhausted(error: BaseException) -> str | None:
    text = str(error)
    if isinstance(error, MemoryError) or any(words in text for words in CPU_FAILURES):
        return "machine"
    if isinstance(error, torch.OutOfMemoryError) or any(words in text for words in GPU_FAILURES):
        return "GPU"
    return None


def _remedies(study: Study, gpu: bool) -> Iterator[str]:
    engine, batch = study.engine, study.training.batch_size
    if batch > (2 if study.pretraining or study.compares else 1):
        yield f"lower training.batch_size (now {batch})"
    for name, form in study.pictures().items():
        key = "data.image_size" if name == "image" else f"forms.{name}.image_size"
        yield f"lower {key}" + (f" (now {form.image_size})" if form.image_size else "")
    if engine.name == "ray" and engine.workers != 1:
        yield "lower engine.workers" + (f" (now {engine.workers})" if engine.workers else "")
        if gpu and engine.gpu_share != 1:
            yield "raise engine.gpu_share, so that fewer workers share a GPU"
    yield "choose a smaller [model]"
    if gpu:
        yield 'set engine.device = "cpu"'
