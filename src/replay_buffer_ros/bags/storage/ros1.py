"""ROS 1 bags, through rosbags."""

from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from rosbags.rosbag1 import Reader
from rosbags.rosbag1.reader import IndexData

from replay_buffer_ros.bags.storage.base import ENTRY, Channel
from replay_buffer_ros.store import Array


class Ros1File:
    is_cut_short = False

    def __init__(self, file: Path) -> None:
        self._reader = reader = Reader(file)
        reader.open()
        self._indexes = reader.indexes
        self.channels = {
            each.id: Channel(
                each.topic,
                each.msgtype,
                "ros1",
                each.msgdef.data,
                False,
                bool(getattr(each.ext, "latching", 0)),
            )
            for each in reader.connections
        }

    def index(self, channels: Collection[int]) -> Array:
        listed = ((e.time, n, e.chunk_pos, e.offset) for n in channels for e in self._indexes[n])
        entries = np.fromiter(listed, ENTRY)
        return entries[np.lexsort((entries["offset"], entries["place"]))]

    def read(self, entries: Array) -> Iterator[tuple[int, bytes]]:
        # rosbags reads whatever a connection's index lists, so one is given exactly these.
        reader, first = self._reader, self._reader.connections[0]
        reader.indexes = {
            first.id: list(map(IndexData._make, entries[["time", "place", "offset"]].tolist()))
        }
        return ((0, data) for _, _, data in reader.messages([first]))

    def close(self) -> None:
        self._reader.close()
