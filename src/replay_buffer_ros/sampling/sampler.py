"""Minibatches from buffers in this process."""

import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.errors import InvalidInputError, NotReadyError
from replay_buffer_ros.sampling.batches import Augmentation, BatchSource
from replay_buffer_ros.sampling.engine import Engine
from replay_buffer_ros.sampling.forks import follow_forks
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.transforms.relabel import RewardFunction
from replay_buffer_ros.store import ReplayBuffer

_WAIT_S = 0.002


class Sampler(BatchSource):
    """Draws batches from one buffer or several, live or snapshots. Safe to share among threads.

    Args:
        buffers: A buffer or a list of them.
        name: Keeps the priorities beside the data under this name, for the next run.
        reward_fn: Recomputes rewards from single steps; needed for `hindsight`.
        augment: Called last, with each batch and a NumPy generator; returns the batch.
        **options: `seed`, `prioritized`, `n_step` and the others of docs/sampling.md.
    """

    def __init__(
        self,
        buffers: ReplayBuffer | Sequence[ReplayBuffer],
        *,
        name: str | None = None,
        reward_fn: RewardFunction | None = None,
        augment: Augmentation | None = None,
        **options: Any,
    ) -> None:
        super().__init__(options, reward_fn, augment)
        self._buffers = list(buffers) if isinstance(buffers, Sequence) else [buffers]
        for buffer in self._buffers:
            if not isinstance(buffer, ReplayBuffer):
                raise InvalidInputError(f"expected a ReplayBuffer, not {buffer!r}")
        self._engine = Engine(self._buffers, self.options, name)
        self._lock = threading.Lock()
        if name is not None:
            weakref.finalize(self, self._engine.save)
        follow_forks(self)

    def begin_in_worker(self, number: int) -> None:
        self._lock = threading.Lock()  # a thread that held it has not come along
        selector, is_seeded = self._engine.selector, self.options.seed is not None
        self._random = np.random.default_rng([selector.random_state, number] if is_seeded else None)
        selector.random_state = int(self._random.integers(1 << 64, dtype=np.uint64))

    @property
    def stale_updates(self) -> int:
        """Priority updates so far whose transition was gone."""
        return self._engine.selector.stale_updates

    def _fetch(self, batch_size: int, count: int, timeout: float | None) -> Batch:
        deadline = None
        while True:
            try:
                with self._lock:
                    return self._engine.fetch(batch_size, count)
            except NotReadyError:
                # By default nothing waits: the steps may have to come from this very thread.
                deadline = deadline or time.monotonic() + (timeout or 0)
                if time.monotonic() >= deadline or self.is_exhausted():
                    raise
            time.sleep(_WAIT_S)

    def is_exhausted(self) -> bool:
        return not any(buffer.can_grow for buffer in self._buffers)

    def _fetch_statistics(self) -> Batch:
        with self._lock:
            return self._engine.statistics()

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        with self._lock:
            return self._engine.update_priorities(ids, priorities)

    def close(self) -> None:
        """Save a named sampler's priorities. The buffers stay open."""
        with self._lock:
            self._engine.save()
