"""Statistics of a column that arrives in blocks."""

import math

import numpy as np

from replay_buffer_ros.store import Array

_BLOCK_VALUES = 1 << 20  # widened to float64 at once


class Moments:
    """The weighted mean and deviation, by Chan's pairwise update, and the extremes.

    Each group of rows has its own figures for each place in a row, from the finite values there.
    """

    def __init__(self, shape: tuple[int, ...], groups: int = 1) -> None:
        self._shape = (groups, *shape)
        self._weight, self._mean, self._squares = np.zeros((3, groups, math.prod(shape)))
        self._min, self._max = np.full((2, *self._mean.shape), np.nan)

    def add(self, rows: Array, weights: Array | None = None, groups: Array | None = None) -> None:
        """Take in rows along the first axis. Their groups must be in ascending order."""
        width = self._mean.shape[1]
        weights = np.ones(len(rows)) if weights is None else weights
        for low in range(0, len(rows), size := max(_BLOCK_VALUES // width, 1)):
            block = slice(low, low + size)
            its_groups = None if groups is None else groups[block]
            self._merge(rows[block].reshape(-1, width), weights[block, None], its_groups)

    def _merge(self, rows: Array, weights: Array, groups: Array | None) -> None:
        at: Array | slice = slice(1)
        firsts, sizes = np.zeros(1, np.int64), np.array([len(rows)])
        if groups is not None:
            at, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)

        def by_group(operation: np.ufunc, values: Array) -> Array:
            if len(firsts) == 1:  # several times quicker
                reduced: Array = operation.reduce(values, keepdims=True)
                return reduced
            return operation.reduceat(values, firsts)

        values = known = rows.astype(np.float64)
        if not (finite := np.isfinite(values)).all():
            values, known = np.where(finite, values, 0), np.where(finite, values, np.nan)
            weights = weights * finite
        weight, before = by_group(np.add, weights), self._weight[at]
        mean = _ratio(by_group(np.add, weights * values), weight)
        squares = by_group(np.add, weights * (values - mean.repeat(sizes, 0)) ** 2)
        step, share = mean - self._mean[at], _ratio(weight, before + weight)
        self._squares[at] += squares + step**2 * before * share
        self._mean[at] += step * share
        self._weight[at] += weight
        self._min[at] = np.fmin(self._min[at], by_group(np.fmin, known))
        self._max[at] = np.fmax(self._max[at], by_group(np.fmax, known))

    def summaries(self) -> dict[str, Array]:
        """By group. A place that was never finite gets zeros."""
        figures = {
            "mean": self._mean.copy(),
            "std": np.sqrt(_ratio(self._squares, self._weight)),
            "min": np.where(self._weight > 0, self._min, 0),
            "max": np.where(self._weight > 0, self._max, 0),
        }
        return {name: values.reshape(self._shape) for name, values in figures.items()}

    def summary(self) -> dict[str, Array]:
        """Of the only group."""
        return {name: values[0, ...] for name, values in self.summaries().items()}


def _ratio(total: Array, weight: Array) -> Array:
    return total / np.where(weight > 0, weight, 1)
