"""Batches as PyTorch tensors, ready on the device before the learner asks."""

from collections.abc import Generator
from contextlib import closing
from typing import Any

import numpy as np

from replay_buffer_ros.checks import check_count
from replay_buffer_ros.errors import InvalidInputError, needing_extra
from replay_buffer_ros.sampling.allocation import allocator
from replay_buffer_ros.sampling.batches import BatchSource, check_request
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.prefetching import POLL_S, prefetched
from replay_buffer_ros.store import Array

with needing_extra("torch"):
    import torch

type Tensors = dict[str, Any]


def tensor_batches(
    source: BatchSource, batch_size: int, device: Any = "cpu", *, prefetch: int = 2
) -> Generator[Tensors, None, None]:
    """Yield batches for ever, as `source.batches` does. Text and encoded frames stay NumPy's.

    Args:
        source: A `Sampler` or a `ReplayClient`. Its `update_priorities` takes these tensors.
        batch_size: Samples in a batch.
        device: On CUDA, a batch is gathered into pinned memory and copied while you compute.
        prefetch: Batches that are drawn ahead, and so before your newest priorities.
    """
    if not isinstance(source, BatchSource):
        raise InvalidInputError(f"expected a Sampler or a ReplayClient, not {source!r}")
    check_request(batch_size, 1)
    try:
        place = torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise InvalidInputError(f"cannot use the device {device!r}: {error}") from None
    return _batches(source, batch_size, place, check_count("prefetch", prefetch, 1))


def _batches(
    source: BatchSource, size: int, device: Any, ahead: int
) -> Generator[Tensors, None, None]:
    side = torch.cuda.Stream(device) if device.type == "cuda" else None

    def allocate(nbytes: int) -> Array:
        memory: Array = torch.empty(nbytes, dtype=torch.uint8, pin_memory=True).numpy()
        return memory

    def draw() -> list[Tensors]:
        if side is None:
            return [as_tensors(source.sample(size, timeout=POLL_S), device)]
        allocator.set(allocate)
        with torch.cuda.stream(side):
            batch = source.sample(size, timeout=POLL_S)
            tensors = as_tensors(batch, device, non_blocking=True)
            side.synchronize()  # on this thread, and before the pinned memory is let go
        return [tensors]

    with closing(prefetched(draw, ahead, source.is_exhausted)) as ready:
        for tensors in ready:
            for each in tensors.values() if side is not None else ():
                if torch.is_tensor(each):  # or the next copy could reuse its memory too early
                    each.record_stream(torch.cuda.current_stream(device))
            yield tensors


def as_tensors(batch: Batch, device: Any = None, non_blocking: bool = False) -> Tensors:
    def moved(values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            # `augment` may return a flipped view, which a tensor cannot share.
            values = torch.from_numpy(np.ascontiguousarray(values))
        return values.to(device, non_blocking=non_blocking) if torch.is_tensor(values) else values

    return {key: moved(values) for key, values in batch.items()}
