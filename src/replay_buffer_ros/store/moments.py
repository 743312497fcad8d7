"""Statistics of a column that arrives in blocks."""

from typing import Any

import numpy as np

from replay_buffer_ros.store.schema import Array


class Moments:
    """Weighted mean and deviation by Chan's pairwise update, with the extremes."""

    def __init__(self) -> None:
        self.weight = 0.0
        self._mean: Any = 0.0
        self._squares: Any = 0.0
        self._min: Any = np.inf
        self._max: Any = -np.inf

    def add(self, values: Array, weights: Array | None = None) -> None:
        """Take in rows along the first axis, but for those with a NaN or an infinity."""
        values = values.astype(np.float64)
        weights = np.ones(len(values)) if weights is None else weights
        if not (finite := np.isfinite(values).reshape(len(values), -1).all(1)).all():
            values, weights = values[finite], weights[finite]
        if not len(values):
            return
        weight = float(weights.sum())
        mean = np.tensordot(weights, values, 1) / weight
        total, step = self.weight + weight, mean - self._mean
        squares = np.tensordot(weights, (values - mean) ** 2, 1)
        self._squares = self._squares + squares + step**2 * self.weight * weight / total
        self._mean, self.weight = self._mean + step * weight / total, total
        self._min = np.minimum(self._min, values.min(0))
        self._max = np.maximum(self._max, values.max(0))

    def summary(self) -> dict[str, Array]:
        deviation = np.sqrt(self._squares / self.weight)
        return {"mean": self._mean, "std": deviation, "min": self._min, "max": self._max}
