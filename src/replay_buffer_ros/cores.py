"""Threads for work that releases the GIL, such as encoding and decoding frames."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache


def cores() -> int:
    return len(os.sched_getaffinity(0))


@cache
def pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(cores(), "replay-frames")


os.register_at_fork(after_in_child=pool.cache_clear)


def on_all_cores[Item](
    work: Callable[[Item], object], items: Sequence[Item], alone: bool = False
) -> None:
    """Call `work` for each item, on this thread too. No call outlasts this one."""
    if alone or len(items) < 2:
        for item in items:
            work(item)
        return
    left = iter(items)

    def drain() -> None:
        for item in left:
            work(item)

    helpers = [pool().submit(drain) for _ in range(min(cores(), len(items)) - 1)]
    try:
        drain()
    finally:
        for _ in left:
            pass
        started = [each for each in helpers if not each.cancel()]
        wait(started)
    for each in started:
        each.result()
