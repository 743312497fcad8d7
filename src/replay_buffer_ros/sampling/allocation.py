"""Where a batch's arrays lie, and on how many cores they are filled."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from itertools import pairwise

import numpy as np

from replay_buffer_ros.cores import cores
from replay_buffer_ros.store import Array

#: Returns so many bytes. A thread may set it, such as to memory that is pinned for a GPU.
allocator: ContextVar[Callable[[int], Array]] = ContextVar(
    "allocator",
    default=partial(np.empty, dtype=np.uint8),  # noqa: B039
)
SHARE_BYTES = 2 << 20  # less is copied before another thread has woken
_MOST_SHARES = 8  # by then the memory is the limit


def shares_of(count: int, nbytes: int) -> list[slice]:
    """Split `count` samples, of `nbytes` in all, for the cores."""
    if nbytes < 2 * SHARE_BYTES:
        return [slice(0, count)]
    shares = max(min(nbytes // SHARE_BYTES, cores(), _MOST_SHARES, count), 1)
    return [slice(*each) for each in pairwise(count * n // shares for n in range(shares + 1))]
