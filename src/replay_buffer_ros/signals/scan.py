"""Read a LaserScan, whose beams may have no return."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.signals.fields import field, join
from replay_buffer_ros.store import Array

_RANGES = [FieldPath("ranges")]


def read_scan(scan: Any, paths: Sequence[FieldPath], no_return: float | None) -> Array:
    return join(
        [
            _beams(scan, path, no_return) if path.steps[0] == "ranges" else field(path, scan)
            for path in paths or _RANGES
        ]
    )


def _beams(scan: Any, path: FieldPath, no_return: float | None) -> Array:
    ranges, low, high = np.asarray(scan.ranges), scan.range_min, scan.range_max
    far = high if no_return is None else no_return
    if not high > low:  # a driver that leaves its limits unset
        low, high = 0, math.inf
        if no_return is None:
            far = math.nan
    valid = (ranges >= low) & (ranges <= high) & (ranges > 0) & np.isfinite(ranges)
    return np.atleast_1d(path.follow(np.where(valid, ranges, ranges.dtype.type(far)), 1))
