"""Encoded frames, one after the other in an array of bytes.

A row holds each frame's length and hash, which its checksum covers, and where the frame starts,
which it does not: so a frame can move, and one that is sought in the wrong place fails its hash.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from replay_buffer_ros.store.format.camera import Bytes
from replay_buffer_ros.store.format.field import MAX_FIELD_BYTES, Array
from replay_buffer_ros.store.format.journal import BYTES
from replay_buffer_ros.store.format.schema import FRAME_STARTS, Schema
from replay_buffer_ros.store.tables.table import MappedTable, Table

#: Gives the bytes from a position to an end, or fewer where there are none.
type ByteSource = Callable[[int, int], Bytes]


def mapped_bytes(table: MappedTable) -> ByteSource:
    def read(first: int, end: int) -> Bytes:
        try:
            return table[BYTES].read(first, end).data
        except KeyError:
            return b""

    return read


def reference(frame: Bytes) -> tuple[int, int]:
    return len(frame), xxh3_64_intdigest(frame)


def read_frame(source: ByteSource, start: int, length: int, digest: int) -> Bytes | None:
    """None if it is not as it was written."""
    frame = source(start, start + length) if start >= 0 and length <= 2 * MAX_FIELD_BYTES else b""
    return frame if frame and reference(frame) == (length, digest) else None


def frames_of(
    schema: Schema, rows: Mapping[str, Array], source: ByteSource
) -> Iterable[list[Bytes | None]]:
    """Yield each row's frames."""
    references = [rows[name].tolist() for name in schema.encoded]
    for starts, *row in zip(rows[FRAME_STARTS].tolist(), *references, strict=True):
        yield [read_frame(source, at, *each) for at, each in zip(starts, row, strict=True)]


def have_frames(schema: Schema, rows: Mapping[str, Array], source: ByteSource) -> Array:
    """Whether all of each row's frames are intact."""
    if not schema.encoded:
        return np.ones(len(rows["flags"]), bool)
    return np.array([None not in row for row in frames_of(schema, rows, source)], bool)


def frame_lengths(schema: Schema, rows: Mapping[str, Array]) -> Array:
    """By row and camera."""
    return np.stack([rows[name][:, 0] for name in schema.encoded], 1).astype(np.int64)


class FrameAppender:
    """A camera that is slower than the steps repeats its frame, which is then stored once."""

    def __init__(self, table: Table, end: int) -> None:
        self.end = end
        self._table = table
        self._last: dict[int, tuple[Bytes, int]] = {}  # by camera: its frame, and where that starts

    def append(self, frames: Sequence[Bytes | None]) -> list[int]:
        """Write one row's frames, and return their starts. A damaged one stays damaged."""
        column, starts = self._table.columns[BYTES], []
        for camera, frame in enumerate(frames):
            last, start = self._last.get(camera, (None, 0))
            # An old frame is written again, since it would keep every later one from being deleted.
            if frame is None or self.end - start > column.chunk_rows or not _same(frame, last):
                start, frame = self.end, frame or b""
                self._table.reserve(start, start + len(frame))
                column.write(start, np.frombuffer(frame, np.uint8))
                self._last[camera], self.end = (frame, start), start + len(frame)
            starts.append(start)
        return starts


def _same(frame: Bytes, other: Bytes | None) -> bool:
    return other is not None and len(frame) == len(other) and bytes(frame) == bytes(other)
