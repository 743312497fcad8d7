"""The figures with which LeRobot's policies normalise their inputs."""

import math
from typing import Any

import numpy as np
from PIL import Image

from replay_buffer_ros.store.moments import Moments
from replay_buffer_ros.store.schema import Array

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLE_VALUES = 1 << 20
_SAMPLE_ROWS = (16, 100_000)
_SAMPLE_SIDE = 64  # pixels, for the figures of an episode
_BLOCK_VALUES = 1 << 20  # widened to float64 at once


class _FiniteMoments:
    """Of each group and place. Unlike `Moments`, it keeps the rest of a row that has a gap."""

    def __init__(self, groups: int, width: int) -> None:
        self._count, self._mean, self._squares = np.zeros((3, groups, width))
        self._min, self._max = np.full((2, groups, width), np.nan)

    def add(self, rows: Array, groups: Array) -> None:
        """Take in [row, place], and the rows' groups in ascending order."""
        size = max(_BLOCK_VALUES // rows.shape[1], 1)
        for low in range(0, len(rows), size):
            self._merge(_nan_unless_finite(rows[low : low + size]), groups[low : low + size])

    def _merge(self, rows: Array, groups: Array) -> None:
        at, firsts, sizes = np.unique(groups, return_index=True, return_counts=True)
        finite = ~np.isnan(rows)

        def total(values: Array | int) -> Array:
            return np.add.reduceat(np.where(finite, values, 0), firsts)

        count, before = total(1), self._count[at]
        mean = total(rows) / np.maximum(count, 1)
        step, share = mean - self._mean[at], count / np.maximum(before + count, 1)
        self._squares[at] += total((rows - mean.repeat(sizes, 0)) ** 2) + step**2 * before * share
        self._mean[at] += step * share
        self._count[at] += count
        self._min[at] = np.fmin(self._min[at], np.fmin.reduceat(rows, firsts))
        self._max[at] = np.fmax(self._max[at], np.fmax.reduceat(rows, firsts))

    def summary(self) -> dict[str, Array]:
        """A place that was never finite gets zeros, since JSON has no NaN."""
        return {
            "mean": self._mean,
            "std": np.sqrt(self._squares / np.maximum(self._count, 1)),
            "min": np.nan_to_num(self._min),
            "max": np.nan_to_num(self._max),
        }


def _nan_unless_finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values.astype(float), np.nan)


def _by_place(values: Array) -> Array:
    """LeRobot has one figure for each place on the last axis."""
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)


class EpisodeStatistics:
    """From these LeRobot works out a dataset's statistics when it splits it or drops episodes."""

    def __init__(self, example: Array, lengths: Array, is_image: bool) -> None:
        self._lengths, self._is_image = lengths, is_image
        self._moments = _FiniteMoments(len(lengths), _by_place(example).shape[1])

    def add(self, values: Array, episodes: Array) -> None:
        if self._is_image:
            stride = math.ceil(max(values.shape[1:3]) / _SAMPLE_SIDE)
            values = values[:, ::stride, ::stride]
        rows = _by_place(values)
        self._moments.add(rows, episodes.repeat(len(rows) // len(values)))

    def columns(self) -> dict[str, Array]:
        figures = self._moments.summary()
        if self._is_image:
            figures = {name: each[..., None, None] / 255 for name, each in figures.items()}
        return figures | {"count": self._lengths[:, None]}


class NumberStatistics:
    """Of the finite values. Quantiles come from a random sample, so that memory stays bounded."""

    def __init__(self, example: Array, frames: int) -> None:
        rows_per_frame, width = _by_place(example[:1]).shape
        total, (fewest, most) = frames * rows_per_frame, _SAMPLE_ROWS
        size = min(max(_SAMPLE_VALUES // width, fewest), most, total)
        self._sampled = np.sort(np.random.default_rng(0).choice(total, size, replace=False))
        self._sample = np.empty((size, width), example.dtype)
        self._moments, self._frames, self._rows = _FiniteMoments(1, width), frames, 0

    def add(self, values: Array) -> None:
        rows = _by_place(values)
        low, high = self._sampled.searchsorted([self._rows, self._rows + len(rows)])
        self._sample[low:high] = rows[self._sampled[low:high] - self._rows]
        self._rows += len(rows)
        self._moments.add(rows, np.zeros(len(rows), np.int8))

    def to_json(self) -> dict[str, Any]:
        figures = {name: each[0] for name, each in self._moments.summary().items()}
        sample = _nan_unless_finite(self._sample)
        sample = np.where(np.isnan(sample).all(0), figures["mean"], sample)
        figures |= zip(_QUANTILES, np.nanquantile(sample, [*_QUANTILES.values()], 0), strict=True)
        return {name: each.tolist() for name, each in figures.items()} | {"count": [self._frames]}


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
