"""Batches for a PyTorch DataLoader."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from replay_buffer_ros.adapters.tensors import as_tensors
from replay_buffer_ros.checks import check_count, check_number
from replay_buffer_ros.errors import InvalidInputError, NotReadyError, needing_extra
from replay_buffer_ros.paths import PathLike, full_path
from replay_buffer_ros.sampling.batches import check_request
from replay_buffer_ros.sampling.sampler import Sampler
from replay_buffer_ros.store import ReplayBuffer, snapshot_path

with needing_extra("torch"):
    import torch
    from torch.utils.data import IterableDataset, get_worker_info

_MAX_WORKERS = 1024
_MAX_PIPED_BYTES = 128 << 10
_NEED_ONE_SAMPLER = ("prioritized", "updates_per_step", "name")


class ReplayDataset(IterableDataset):  # type: ignore[misc]
    """Yields whole batches as dicts of tensors: use `DataLoader(dataset, batch_size=None)`.

    Every worker, pass and distributed rank draws a random stream of its own.

    Args:
        buffers: A path or an open buffer, or a list of them. Live ones are followed.
        batch_size: Samples in a batch.
        batches: Batches in one pass, over all workers together. By default it never ends.
        snapshot: Read this snapshot of each buffer.
        timeout: Seconds that a batch may wait for a live buffer to reach `min_size`.
        **options: As for `Sampler`, less those that need all batches to come from one sampler.
    """

    def __init__(
        self,
        buffers: PathLike | ReplayBuffer | Sequence[PathLike | ReplayBuffer],
        batch_size: int,
        *,
        batches: int | None = None,
        snapshot: str | None = None,
        timeout: float = 60.0,
        **options: Any,
    ) -> None:
        for option in _NEED_ONE_SAMPLER:
            if options.get(option):
                raise InvalidInputError(
                    f"{option} needs state that workers cannot share; use Sampler.batches() for it"
                )
        given = [buffers] if isinstance(buffers, str | os.PathLike | ReplayBuffer) else buffers
        # Only paths are kept: mappings cannot be pickled, and a forked writer sees no new steps.
        self._paths = [_path(each, snapshot) for each in given]
        self._batch_size, _ = check_request(batch_size, 1)
        self._batches = None if batches is None else check_count("batches", batches, 1)
        self._timeout = check_number("timeout", timeout, 0)
        self._options = options
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self._rank = torch.distributed.get_rank() if distributed else 0
        # Shared, because a worker's copy of the dataset is thrown away after each pass.
        self._passes = torch.zeros(_MAX_WORKERS, dtype=torch.int64).share_memory_()
        # Mistakes surface here instead of in a worker, and forked workers inherit the kernels.
        with self._sampler(augment=None) as sampler, suppress(NotReadyError):
            sampler.sample(1)

    def __len__(self) -> int:
        if self._batches is None:
            raise TypeError("this dataset never ends; give it a length with batches=...")
        return self._batches

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        info = get_worker_info()
        worker, workers = (0, 1) if info is None else (info.id, info.num_workers)
        self._passes[worker] += 1
        stream = np.random.SeedSequence(
            self._options.get("seed"), spawn_key=(self._rank, worker, int(self._passes[worker]))
        )
        share = None if self._batches is None else len(range(worker, self._batches, workers))
        return self._draw(int(stream.generate_state(1, np.uint64)[0]), share)

    def _draw(self, seed: int, count: int | None) -> Iterator[dict[str, torch.Tensor]]:
        with self._sampler(seed=seed) as sampler:
            for _ in itertools.islice(itertools.count(), count):
                batch = sampler.sample(self._batch_size, timeout=self._timeout)
                tensors = as_tensors(batch)
                yield tensors if get_worker_info() is None else _WorkerBatch(tensors)

    @contextmanager
    def _sampler(self, **changes: Any) -> Iterator[Sampler]:
        with ExitStack() as stack:
            buffers = [stack.enter_context(ReplayBuffer.open(path)) for path in self._paths]
            yield Sampler(buffers, **self._options | changes)


class _WorkerBatch(dict[str, Any]):
    """Arrives as a plain dict. Small tensors go by pipe: shared memory costs a handshake each."""

    def __copy__(self) -> "_WorkerBatch":  # the loader copies it before it is sent
        return _WorkerBatch(self)

    def __reduce__(self) -> tuple[Any, ...]:
        small = {}
        for key, value in self.items():
            # A `collate_fn` may have put in what NumPy cannot hold.
            with suppress(AttributeError, TypeError, RuntimeError):
                if value.nbytes <= _MAX_PIPED_BYTES:
                    small[key] = value.numpy()
        return _arrive, (self | small, list(small))


def _arrive(batch: dict[str, Any], piped: list[str]) -> dict[str, Any]:
    return batch | as_tensors({key: batch[key] for key in piped})


def _path(buffer: PathLike | ReplayBuffer, snapshot: str | None) -> Path:
    root = buffer.path if isinstance(buffer, ReplayBuffer) else full_path(buffer)
    return root if snapshot is None else snapshot_path(root, snapshot)
