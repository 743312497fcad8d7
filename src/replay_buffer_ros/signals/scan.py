"""Read a LaserScan or a Range, whose readings may be too close or have no return (REP 117)."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.signals.fields import FieldsReader, field, join
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.reader import Reader
from replay_buffer_ros.store import Array

_RANGES = [FieldPath("ranges")]


class ScanReader(Reader):
    kind = "scan"

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        scan = message.content
        ranges = _distances(
            np.asarray(scan.ranges), scan.range_min, scan.range_max, self.signal.no_return
        )
        return join(
            [
                np.atleast_1d(path.follow(ranges, 1))
                if path.steps[0] == "ranges"
                else field(path, scan)
                for path in self.paths or _RANGES
            ]
        )

    def unit(self, content: Any) -> str | None:
        return "m" if all(path.steps[0] == "ranges" for path in self.paths) else None


class RangeReader(FieldsReader):
    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        ranger = copy.copy(message.content)
        low, high, reading = ranger.min_range, ranger.max_range, np.array([ranger.range])
        if low == high > 0:  # a switch, which tells only whether something is within that range
            low = 0
        ranger.range = _distances(reading, low, high, self.signal.no_return).item()
        return self.values(ranger)

    def unit(self, content: Any) -> str | None:
        return "m" if self.signal.fields == ["range"] else None


def _distances(ranges: Array, low: float, high: float, no_return: float | None) -> Array:
    """Many drivers send 0 for no return."""
    far = high if no_return is None else no_return
    if not high > low:  # a driver that leaves its limits unset
        low, high, far = 0, math.inf, math.nan if no_return is None else no_return
    returned = ((ranges > 0) & (ranges <= high) & (ranges < math.inf)) | (ranges == -math.inf)
    with np.errstate(over="ignore"):  # `no_return` may be inf as float32
        distances: Array = np.where(
            returned, np.maximum(ranges, ranges.dtype.type(low)), ranges.dtype.type(far)
        )
    return distances
