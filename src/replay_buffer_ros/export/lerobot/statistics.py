"""The figures with which LeRobot's policies normalise their inputs."""

import math
from typing import Any

import numpy as np
from PIL import Image

from replay_buffer_ros.moments import Moments
from replay_buffer_ros.store import Array

_QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
_SAMPLE_VALUES = 1 << 20
_SAMPLE_ROWS = (16, 100_000)
_SAMPLE_SIDE = 64  # pixels, for the figures of an episode


def _by_place(values: Array) -> Array:
    """LeRobot has one figure for each place on the last axis."""
    return values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)


def _thinned(frames: Array) -> Array:
    stride = math.ceil(max(frames.shape[1:3]) / _SAMPLE_SIDE)
    return frames[:, ::stride, ::stride]


class EpisodeStatistics:
    """From these LeRobot works out a dataset's statistics when it splits it or drops episodes."""

    def __init__(self, example: Array, lengths: Array, is_image: bool) -> None:
        self._lengths, self._is_image = lengths, is_image
        self._white = 255 if example.dtype == np.uint8 else 1  # depth stays in its unit
        self._moments = Moments(_by_place(example).shape[1:], len(lengths))

    def add(self, values: Array, episodes: Array) -> None:
        rows = _by_place(_thinned(values) if self._is_image else values)
        self._moments.add(rows, groups=episodes.repeat(len(rows) // len(values)))

    def columns(self) -> dict[str, Array]:
        figures = self._moments.summaries()
        if self._is_image:
            figures = {name: each[..., None, None] / self._white for name, each in figures.items()}
        return figures | {"count": self._lengths[:, None]}


class NumberStatistics:
    """Of the finite values. Quantiles come from a random sample, so that memory stays bounded."""

    def __init__(self, example: Array, frames: int) -> None:
        rows_per_frame, width = _by_place(example[:1]).shape
        total, (fewest, most) = frames * rows_per_frame, _SAMPLE_ROWS
        size = min(max(_SAMPLE_VALUES // width, fewest), most, total)
        self._sampled = np.sort(np.random.default_rng(0).choice(total, size, replace=False))
        self._sample = np.empty((size, width), example.dtype)
        self._moments, self._frames, self._rows = Moments((width,)), frames, 0

    def add(self, values: Array) -> None:
        rows = _by_place(values)
        low, high = self._sampled.searchsorted([self._rows, self._rows + len(rows)])
        self._sample[low:high] = rows[self._sampled[low:high] - self._rows]
        self._rows += len(rows)
        self._moments.add(rows)

    def to_json(self) -> dict[str, Any]:
        figures = self._moments.summary()
        sample = np.where(np.isfinite(self._sample), self._sample.astype(float), np.nan)
        sample = np.where(np.isnan(sample).all(0), figures["mean"], sample)
        figures |= zip(_QUANTILES, np.nanquantile(sample, [*_QUANTILES.values()], 0), strict=True)
        return {name: each.tolist() for name, each in figures.items()} | {"count": [self._frames]}


class DepthStatistics(NumberStatistics):
    """In the depth's own unit, and in the shape (1, 1, 1)."""

    def __init__(self, example: Array, frames: int) -> None:
        super().__init__(_thinned(example), frames)

    def add(self, values: Array) -> None:
        super().add(_thinned(values))

    def to_json(self) -> dict[str, Any]:
        figures = super().to_json()
        return {name: each if name == "count" else [[each]] for name, each in figures.items()}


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
    levels, moments = np.flatnonzero(counts), Moments(())
    moments.add(levels / 255, counts[levels])
    below = counts.cumsum() / counts.sum()
    return moments.summary() | {name: below.searchsorted(q) / 255 for name, q in _QUANTILES.items()}
