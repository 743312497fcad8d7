"""Give each forked worker random numbers of its own."""

import os
import weakref
from typing import Protocol


class Forkable(Protocol):
    def begin_in_worker(self, number: int) -> None:
        """`number` counts the forks since this was made, so seeded workers are repeatable."""


_FORKS: weakref.WeakKeyDictionary[Forkable, int] = weakref.WeakKeyDictionary()


def follow_forks(owner: Forkable) -> None:
    _FORKS[owner] = 0


def _count() -> None:
    for owner in list(_FORKS):
        _FORKS[owner] += 1


def _begin() -> None:
    for owner, number in list(_FORKS.items()):
        owner.begin_in_worker(number)


os.register_at_fork(before=_count, after_in_child=_begin)
