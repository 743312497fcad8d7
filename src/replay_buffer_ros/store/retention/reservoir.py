"""A uniform sample of all history: the transitions with the smallest pseudo-random keys.

A key depends only on the seed and the row, so every reader and every restart agrees on the
sample, and the largest admissible key is all the state there is to store.
"""

from typing import Any

import numpy as np

from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.runs import Runs

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
NO_THRESHOLD = (1 << 64) - 1


def mix(bits: Any) -> Any:
    """The SplitMix64 output function (Steele, Lea and Flood), for uint64 arrays or in Numba."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def random_keys(seed: int, rows: Rows) -> Array:
    keys: Array = mix(rows.astype(np.uint64) * GOLDEN + mix(np.array([seed], np.uint64)))
    return keys


class Reservoir:
    def __init__(self, seed: int, threshold: int) -> None:
        self.threshold = threshold
        self.seen_end = 0
        self._seed = seed
        self._rows: Rows = np.empty(0, np.int64)
        self._keys: Array = np.empty(0, np.uint64)
        self._runs: Runs | None = None

    def offer(self, rows: Rows, capacity: int) -> None:
        """Consider transitions that are newer than all earlier offers."""
        keys = random_keys(self._seed, rows)
        admitted = keys <= np.uint64(self.threshold)
        if not admitted.any() and len(self._rows) <= capacity:
            return
        rows = np.concatenate((self._rows, rows[admitted]))
        keys = np.concatenate((self._keys, keys[admitted]))
        if len(rows) > capacity:
            # The threshold never rises again: rows above it are gone, so newer ones must be too.
            self.threshold = int(np.partition(keys, capacity)[capacity]) - 1
            admitted = keys <= np.uint64(self.threshold)
            rows, keys = rows[admitted], keys[admitted]
        self._rows, self._keys, self._runs = rows, keys, None

    @property
    def runs(self) -> Runs:
        if self._runs is None:
            self._runs = Runs.of_rows(self._rows)
        return self._runs
