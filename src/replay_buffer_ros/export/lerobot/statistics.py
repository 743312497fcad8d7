"""The figures of `meta/stats.json`, with which LeRobot's policies normalise their inputs."""

import math
from typing import Any

import numpy as np
from PIL import Image

from replay_buffer_ros.store.moments import Moments
from replay_buffer_ros.store.schema import Array

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLE_VALUES = 1 << 20
_SAMPLE_ROWS = (16, 100_000)
_BLOCK_VALUES = 1 << 20  # widened to float64 at once


class NumberStatistics:
    """For each element. Quantiles come from a random sample, so that memory stays bounded."""

    def __init__(self, example: Array, total: int) -> None:
        fewest, most = _SAMPLE_ROWS
        size = min(max(_SAMPLE_VALUES // example[0].size, fewest), most, total)
        self._sampled = np.sort(np.random.default_rng(0).choice(total, size, replace=False))
        self._sample = np.empty((size, *(example.shape[1:] or (1,))), example.dtype)
        self._moments, self._count = Moments(), 0

    def add(self, values: Array) -> None:
        values = values.reshape(len(values), *self._sample.shape[1:])
        low, high = self._sampled.searchsorted([self._count, self._count + len(values)])
        self._sample[low:high] = values[self._sampled[low:high] - self._count]
        self._count += len(values)
        pieces = min(math.ceil(values.size / _BLOCK_VALUES), len(values))
        with np.errstate(invalid="ignore"):  # an infinite value has no deviation
            for piece in np.array_split(values, pieces):
                self._moments.add(piece)

    def to_json(self) -> dict[str, Any]:
        with np.errstate(invalid="ignore"):
            quantiles = np.quantile(self._sample.astype(float), list(_QUANTILES.values()), axis=0)
        figures = self._moments.summary() | dict(zip(_QUANTILES, quantiles, strict=True))
        return {name: each.tolist() for name, each in figures.items()} | {"count": [self._count]}


class ImageStatistics:
    """For each colour, from 0 to 1, in the shape (3, 1, 1) of the loaded images' channels."""

    def __init__(self) -> None:
        self._histogram = np.zeros((3, 256), np.int64)
        self._count = 0

    def add(self, values: Array) -> None:
        stacked = Image.fromarray(values.reshape(-1, *values.shape[2:]))
        self._histogram += np.reshape(stacked.histogram(), (3, 256))
        self._count += len(values)

    def to_json(self) -> dict[str, Any]:
        colours = [_from_histogram(counts) for counts in self._histogram]
        figures = {name: [[[float(each[name])]] for each in colours] for name in colours[0]}
        return {**figures, "count": [self._count]}


def _from_histogram(counts: Array) -> dict[str, Any]:
    levels, moments = np.flatnonzero(counts), Moments()
    moments.add(levels / 255, counts[levels])
    below = counts.cumsum() / counts.sum()
    return moments.summary() | {name: below.searchsorted(q) / 255 for name, q in _QUANTILES.items()}
