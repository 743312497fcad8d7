"""What `Sampler` and `ReplayClient` share: the steps that run in the learner's own process."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.checks import check_count
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.prefetching import POLL_S, prefetched
from replay_buffer_ros.sampling.transforms.relabel import RewardFunction, relabel
from replay_buffer_ros.sampling.transforms.statistics import by_column, normalize

type Augmentation = Callable[[Batch, np.random.Generator], Batch]

MAX_SAMPLES = 1 << 20


def check_request(batch_size: int, count: int) -> tuple[int, int]:
    size = check_count("batch_size", batch_size, 1, MAX_SAMPLES)
    return size, check_count("the number of batches", count, 1, MAX_SAMPLES // size)


class BatchSource(ABC):
    def __init__(
        self,
        options: Mapping[str, Any],
        reward_fn: RewardFunction | None,
        augment: Augmentation | None,
    ) -> None:
        for name, function in (("reward_fn", reward_fn), ("augment", augment)):
            if function is not None and not callable(function):
                raise InvalidInputError(f"{name} must be a function, not {function!r}")
        self.options = Options.parse({**options, "relabel": reward_fn is not None})
        self._reward_fn = reward_fn
        self._augment = augment
        self._unfinished = self.options.relabel or self.options.normalize
        self._random = np.random.default_rng(self.options.seed)

    @abstractmethod
    def _fetch(self, batch_size: int, count: int, timeout: float | None) -> Batch:
        """Return from 1 to `count` batches, joined, as `Gatherer` makes them."""

    @abstractmethod
    def _fetch_statistics(self) -> Batch: ...

    @abstractmethod
    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        """Set priorities by id, and return how many ids were stale. 0 becomes 1e-6.

        Without `prioritized=True` this only checks its arguments.
        """

    @abstractmethod
    def close(self) -> None: ...

    def is_exhausted(self) -> bool:
        """Whether no further step can arrive."""
        return False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def sample(self, batch_size: int, *, timeout: float | None = None) -> Batch:
        """Return one batch, which the caller owns.

        Raises NotReadyError or RateLimitedError if `min_size` or `updates_per_step` still forbid
        it after `timeout` seconds.
        """
        if type(batch_size) is not int or not 0 < batch_size <= MAX_SAMPLES:
            batch_size, _ = check_request(batch_size, 1)
        batch = self._fetch(batch_size, 1, timeout)
        if self._unfinished:
            batch = self._finish(batch)
        return batch if self._augment is None else self._augment(batch, self._random)

    def sample_many(
        self, batch_size: int, count: int, *, timeout: float | None = None
    ) -> list[Batch]:
        """Return `count` batches in one go, or as many as `updates_per_step` allows."""
        batch_size, count = check_request(batch_size, count)
        joined = self._finish(self._fetch(batch_size, count, timeout))
        batches = [
            {key: column[start : start + batch_size] for key, column in joined.items()}
            for start in range(0, len(joined["id"]), batch_size)
        ]
        if self._augment is None:
            return batches
        return [self._augment(batch, self._random) for batch in batches]

    def _finish(self, batch: Batch) -> Batch:
        statistics = by_column(batch) if self.options.normalize else None
        if self._reward_fn is not None:
            batch = relabel(batch, self.options, self._reward_fn)
        if statistics:
            normalize(batch, statistics, self.options)
        return batch

    def statistics(self) -> dict[str, Batch]:
        """Return the running mean, std, min and max of the action and non-image observations."""
        return by_column(dict(self._fetch_statistics()))

    def batches(
        self, batch_size: int, *, prefetch: int = 2, per_call: int = 1
    ) -> Generator[Batch, None, None]:
        """Yield batches for ever, drawn ahead on a thread and waiting for steps when need be."""
        check_request(batch_size, per_call)
        draw = partial(self.sample_many, batch_size, per_call, timeout=POLL_S)
        return prefetched(draw, check_count("prefetch", prefetch, 1), self.is_exhausted)
