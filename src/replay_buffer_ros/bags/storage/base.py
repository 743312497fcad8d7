"""What the formats have in common."""

from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from replay_buffer_ros.store import Array

#: A message: when it was recorded, its channel, and where it lies.
ENTRY = np.dtype([("time", "i8"), ("channel", "i8"), ("place", "i8"), ("offset", "i8")])


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str  # of the messages: cdr, ros1, or one that cannot be read
    definition: str  # empty if the bag has none
    is_idl: bool
    latched: bool
    is_before_iron: bool = False  # some standard types have changed since


class Storage(Protocol):
    """One open file. Its errors may be of any type."""

    channels: dict[int, Channel]
    is_cut_short: bool

    def index(self, channels: Collection[int]) -> Array:
        """The channels' entries, in the order in which they were written."""

    def read(self, entries: Array) -> Iterator[tuple[int, bytes]]:
        """Yield each one's publish time, or 0, and its bytes."""

    def close(self) -> None: ...


def is_latched(offered_qos: str) -> bool:
    return "durability: 1\n" in offered_qos or "durability: transient_local" in offered_qos
