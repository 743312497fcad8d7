"""Sets of rows, held as sorted ranges."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.store.format.field import Array, Rows

FOREVER = 1 << 62


class Runs:
    """An immutable set of integers. `edges` alternates starts and exclusive ends."""

    def __init__(self, edges: ArrayLike = ()) -> None:
        self.edges: Rows = np.asarray(edges, np.int64)

    @classmethod
    def span(cls, start: int, end: int = FOREVER) -> Self:
        return cls((start, end) if start < end else ())

    @classmethod
    def of(cls, starts: ArrayLike, ends: ArrayLike) -> Self:
        """Unite ranges that may be unordered, empty or overlapping."""
        low, high = np.asarray(starts, np.int64), np.asarray(ends, np.int64)
        low, high = low[low < high], high[low < high]
        if not len(low):
            return cls()
        order = np.argsort(low, kind="stable")
        low, high = low[order], np.maximum.accumulate(high[order])
        apart = low[1:] > high[:-1]
        return cls(np.column_stack((low[np.r_[True, apart]], high[np.r_[apart, True]])).ravel())

    @classmethod
    def of_rows(cls, rows: Rows) -> Self:
        return cls.of(rows, rows + 1)

    @property
    def starts(self) -> Rows:
        return self.edges[::2]

    @property
    def ends(self) -> Rows:
        return self.edges[1::2]

    @cached_property
    def ranks(self) -> Rows:
        """The number of members before each run, then the total."""
        return np.concatenate(([0], np.cumsum(self.ends - self.starts)))

    @property
    def size(self) -> int:
        return int(self.ranks[-1])

    def __bool__(self) -> bool:
        return len(self.edges) > 0

    def contains(self, values: Rows) -> Array:
        return (self.edges.searchsorted(values, "right") & 1).astype(bool)

    def overlaps(self, starts: Rows, ends: Rows) -> bool:
        """Whether any of these ranges, none of them empty, holds a member."""
        passed = self.edges.searchsorted(starts, "right")
        return bool(((passed | 1) <= self.edges.searchsorted(ends)).any())

    def rank(self, value: int) -> int:
        """Count the members below `value`."""
        passed = int(self.edges.searchsorted(value, "right"))
        inside = value - self.edges.item(passed - 1) if passed & 1 else 0
        return int(self.ranks.item(passed >> 1) + inside)

    def members(self, low: int = 0, high: int = FOREVER) -> Rows:
        """Return the members whose rank is in [low, high)."""
        return self.at(np.arange(low, min(high, self.size)))

    def at(self, ranks: Rows) -> Rows:
        run = self.ranks.searchsorted(ranks, "right") - 1
        members: Rows = ranks + (self.starts[run] - self.ranks[run])
        return members

    def blocks(self, size: int) -> Iterator[Rows]:
        for low in range(0, self.size, size):
            yield self.members(low, low + size)

    def with_predecessors(self) -> "Runs":
        """Add the row before each run, which holds its first transition's observation."""
        return Runs.of(self.starts - 1, self.ends)

    def __or__(self, other: "Runs") -> "Runs":
        return self._combine(other, np.logical_or) if other else self

    def __and__(self, other: "Runs") -> "Runs":
        return self._combine(other, np.logical_and)

    def __xor__(self, other: "Runs") -> "Runs":
        return self._combine(other, np.logical_xor)

    def __sub__(self, other: "Runs") -> "Runs":
        return self._combine(other, np.greater) if other else self

    def _combine(self, other: "Runs", rule: Callable[[Array, Array], Array]) -> "Runs":
        points = np.sort(np.concatenate((self.edges, other.edges)), kind="stable")
        inside = rule(self.contains(points), other.contains(points))
        return Runs(points[inside != np.concatenate(([False], inside))[:-1]])
