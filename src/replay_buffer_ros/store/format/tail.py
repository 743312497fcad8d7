"""The write-ahead tail: what is new since the last checkpoint, made durable in one small write.

Syncing the rows where they lie would write a page of every column, and the root document.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from replay_buffer_ros import files
from replay_buffer_ros.store.format.journal import BYTES
from replay_buffer_ros.store.format.layout import TAIL, Tables
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.tables.column import Column

_PAGE = 4096
_MOST_BYTES = 1 << 20
_CHECKSUM, _COUNTS = struct.Struct("<Q"), struct.Struct("<II")  # rows, and bytes of the journal


class Ends(NamedTuple):
    """How far each of the things that a writer appends to has got."""

    ring: int
    journal: int
    frames: int

    @classmethod
    def of(cls, manifest: Manifest) -> "Ends":
        return cls(manifest.ring.end, manifest.journal_end, manifest.ring_frames.end)


def tail_bytes(settings: Settings) -> int:
    return min(_MOST_BYTES, (settings.max_bytes or 1 << 62) // 100) // _PAGE * _PAGE


def _narrow(tables: Tables) -> dict[str, Column]:
    """The others fill pages of their own, so they are synced where they lie and written once."""
    return {name: each for name, each in tables.ring.columns.items() if each.field.nbytes < _PAGE}


def _seed(manifest: Manifest) -> int:
    """Entries hold only after the checkpoint that they were written for."""
    place = f"{manifest.buffer_id} {manifest.ring.end} {manifest.journal_end}"
    return xxh3_64_intdigest(place.encode())


def _start(position: int, size: int) -> int:
    """An entry that fits in a page is not split over two."""
    left = -position % _PAGE
    return position + left * (left < size <= _PAGE)


class TailWriter:
    def __init__(self, root: Path, tables: Tables, checkpoint: Manifest) -> None:
        self._path, self._tables = root / TAIL, tables
        self._narrow = _narrow(tables)
        self._size = 0
        self.restart(checkpoint)

    def restart(self, checkpoint: Manifest) -> None:
        self.durable, self._position, self._seed = Ends.of(checkpoint), 0, _seed(checkpoint)

    def append(self, ends: Ends, settings: Settings) -> bool:
        """Make everything up to `ends` durable. False if only a checkpoint can."""
        old, tables = self.durable, self._tables
        rows, text = ends.ring - old.ring, ends.journal - old.journal
        size = text + rows * sum(each.field.nbytes for each in self._narrow.values())
        size += _CHECKSUM.size + _COUNTS.size
        start = _start(self._position, size)
        end = start + size
        if end > tail_bytes(settings) or not (self._size or self._create(settings)):
            return False
        tables.ring_frames.sync(old.frames, ends.frames)
        for name in tables.ring.columns.keys() - self._narrow.keys():
            tables.ring.columns[name].sync(old.ring, ends.ring)
        parts = [each.mapped.read(old.ring, ends.ring) for each in self._narrow.values()]
        parts.append(tables.journal.mapped[BYTES].read(old.journal, ends.journal))
        entry = _COUNTS.pack(rows, text) + b"".join(each.tobytes() for each in parts)
        checksum = xxh3_64_intdigest(entry, self._seed)
        with files.explaining_full_disk(self._path), self._path.open("r+b", 0) as file:
            os.pwrite(file.fileno(), _CHECKSUM.pack(checksum) + entry, start)
            os.fdatasync(file.fileno())
        self.durable, self._position, self._seed = ends, end, checksum
        return True

    def _create(self, settings: Settings) -> bool:
        """Zeros are written, not reserved, so that no later write changes the file's metadata."""
        size = tail_bytes(settings)
        if files.room(self._path, settings.min_free_bytes) < 16 * size:
            return False
        with files.explaining_full_disk(self._path), self._path.open("wb", 0) as file:
            for _ in range(size // _PAGE):  # one large write may be cached, and rewritten, as one
                file.write(bytes(_PAGE))
        files.sync(self._path)
        files.sync(self._path.parent)
        self._size = size
        return True

    def remove(self) -> None:
        """Only right after a checkpoint."""
        self._path.unlink(missing_ok=True)
        self._size = 0


def overlay_tail(root: Path, tables: Tables, checkpoint: Manifest) -> None:
    """Let the tables show what the tail holds, whether or not that reached their files."""
    narrow = _narrow(tables)
    sizes = [each.field.nbytes for each in narrow.values()]
    entries = list(_entries(root / TAIL, _seed(checkpoint), sizes))
    places = [(tables.ring, name, checkpoint.ring.end) for name in narrow]
    for at, (table, name, first) in enumerate(
        [*places, (tables.journal, BYTES, checkpoint.journal_end)]
    ):
        content, field = b"".join(each[at] for each in entries), table.columns[name].field
        values = np.frombuffer(content, field.dtype).reshape(-1, *field.shape) if content else None
        table.overlay(name, first, values)


def _entries(path: Path, seed: int, sizes: list[int]) -> Iterator[list[bytes]]:
    """Yield each intact entry's bytes for each column, then for the journal."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        while True:
            position = file.tell()
            for start in (position, _start(position, _PAGE)):
                file.seek(start)
                if found := _entry(file, seed, sizes):
                    break
            else:
                return
            seed, parts = found
            yield parts


def _entry(file: BinaryIO, seed: int, sizes: list[int]) -> tuple[int, list[bytes]] | None:
    head = file.read(_CHECKSUM.size + _COUNTS.size).ljust(_CHECKSUM.size + _COUNTS.size, b"\0")
    (checksum,), counts = _CHECKSUM.unpack_from(head), head[_CHECKSUM.size :]
    rows, text = _COUNTS.unpack(counts)
    if rows * sum(sizes) + text > _MOST_BYTES:
        return None
    parts = [file.read(size) for size in (*(rows * each for each in sizes), text)]
    is_intact = checksum == xxh3_64_intdigest(counts + b"".join(parts), seed)
    return (checksum, parts) if is_intact else None
