"""Read a PointCloud2 as a fixed number of its finite points."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.reader import Reader
from replay_buffer_ros.store import GOLDEN, Array

_DATATYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1))


class CloudReader(Reader):
    kind, keys = "cloud", ("points",)

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        if (wanted := self.signal.points) is None:
            raise UnusableError(
                "clouds vary in size, so say how many points to keep: `points: 1024`"
            )
        x, y, z = (_coordinate(message.content, name) for name in "xyz")
        finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y) & np.isfinite(z))
        if not len(finite):
            raise UnusableError("the cloud has no finite point", "not finite")
        chosen = np.unravel_index(finite[_spread(len(finite), wanted)], x.shape)
        with np.errstate(over="ignore"):
            return np.stack([each[chosen] for each in (x, y, z)], 1).astype(np.float32)

    def names(self, content: Any) -> list[str] | None:
        return list("xyz")

    def unit(self, content: Any) -> str | None:
        return "m"


def _spread(count: int, wanted: int) -> Array:
    """One from each equal stretch. A fixed stride could pick a single ring of a lidar."""
    edges = np.arange(wanted + 1) * count // wanted
    offsets = (np.arange(wanted, dtype=np.uint64) * GOLDEN >> np.uint64(32)).astype(np.int64)
    chosen: Array = edges[:-1] + (offsets * np.diff(edges) >> 32)
    return chosen


def _coordinate(cloud: Any, name: str) -> Array:
    field = next((each for each in cloud.fields if each.name == name), None)
    if field is None or field.datatype not in _DATATYPES:
        raise UnusableError(f"the cloud has no field {name} of a known type")
    dtype = np.dtype((">" if cloud.is_bigendian else "<") + _DATATYPES[field.datatype])
    packed = cloud.width * cloud.point_step
    strides = max(cloud.row_step, packed), cloud.point_step
    if field.offset + dtype.itemsize > cloud.point_step or len(cloud.data) < cloud.height * packed:
        raise UnusableError(
            f"a cloud of {cloud.width}x{cloud.height} points has only {len(cloud.data)} bytes"
        )
    try:
        return np.ndarray((cloud.height, cloud.width), dtype, cloud.data, field.offset, strides)
    except (TypeError, ValueError):
        raise UnusableError("the cloud is empty, or its row_step does not fit its data") from None
