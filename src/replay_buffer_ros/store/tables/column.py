"""One Zarr array, read and written through its uncompressed chunk files."""

import mmap
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from replay_buffer_ros import files
from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.store.format.field import Array, Field, Rows


@dataclass(frozen=True)
class MappedColumn:
    """Chunks mapped read-only. They stay readable after the writer deletes their files."""

    field: Field
    shift: int
    chunks: Mapping[int, Array]

    def numbers(self, first: int, end: int) -> range:
        """The chunks that hold positions [first, end)."""
        return (
            range(first >> self.shift, ((end - 1) >> self.shift) + 1) if first < end else range(0)
        )

    def pieces(self, first: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Split positions [first, end) into a chunk number and a range within that chunk."""
        for number in self.numbers(first, end):
            base = number << self.shift
            yield number, max(first - base, 0), min(end - base, 1 << self.shift)

    def item(self, position: int) -> Any:
        return self.chunks[position >> self.shift].item(position & ((1 << self.shift) - 1))

    def read(self, first: int, end: int) -> Array:
        """Return positions [first, end), without a copy if one chunk holds them."""
        parts = [self.chunks[number][low:high] for number, low, high in self.pieces(first, end)]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts or [np.empty((0, *self.field.shape), self.field.dtype)])

    def take(self, positions: Rows) -> Array:
        """Copy out the values at `positions`; fastest when those are sorted."""
        values = np.empty((len(positions), *self.field.shape), self.field.dtype)
        numbers, offsets = positions >> self.shift, positions & ((1 << self.shift) - 1)
        changes = (np.flatnonzero(numbers[1:] != numbers[:-1]) + 1).tolist()
        for low, high in pairwise([0, *changes, len(positions)] if len(positions) else ()):
            # The default mode would buffer the output, doubling the copy.
            self.chunks[numbers.item(low)].take(offsets[low:high], 0, values[low:high], "clip")
        return values


class Column:
    def __init__(self, directory: Path, field: Field, chunk_rows: int) -> None:
        self.directory = directory
        self.field = field
        self.chunk_rows = chunk_rows
        self.chunk_bytes = chunk_rows * field.nbytes
        self.mapped = MappedColumn(field, chunk_rows.bit_length() - 1, {})
        self._chunk_file = re.compile(r"c\.([0-9]{1,13})" + r"\.0" * len(field.shape))
        self._open: tuple[int, mmap.mmap] | None = None
        #: Values from a position on, which count instead of what the files hold there.
        self.overlaid: tuple[int, Array] | None = None
        self.in_memory: set[int] = set()  # chunks whose file differs from the overlay

    def chunk_name(self, number: int) -> str:
        return f"c.{number}" + ".0" * len(self.field.shape)

    def chunk_path(self, number: int) -> str:
        return f"{self.directory}/{self.chunk_name(number)}"

    def unmapped(self, first: int, end: int) -> list[int]:
        return [n for n in self.mapped.numbers(first, end) if n not in self.mapped.chunks]

    def map(self, first: int, end: int) -> None:
        if numbers := self.unmapped(first, end):
            added = {number: self._map_chunk(number) for number in numbers}
            self.mapped = replace(self.mapped, chunks={**self.mapped.chunks, **added})

    def overlay(self, first: int, values: Array | None) -> None:
        """For what a power loss may have kept from the files. Readers may not write it back."""
        if values is None and self.overlaid is None:
            return
        self.overlaid = None if values is None else (first, values)
        stale, self.in_memory = self.in_memory | {*self._overlaid_chunks()}, set()
        chunks = {n: chunk for n, chunk in self.mapped.chunks.items() if n not in stale}
        self.mapped = replace(self.mapped, chunks=chunks)

    def _overlaid_chunks(self) -> range:
        first, values = self.overlaid or (0, ())
        return self.mapped.numbers(first, first + len(values))

    def write_overlay(self) -> None:
        if self.overlaid is not None:
            first, values = self.overlaid
            for number in self._overlaid_chunks():
                self._allocate(number)
            self.write(first, values)
            self.overlay(0, None)
            self.map(first, first + len(values))

    def apply_overlay(self, start: int, values: Array) -> None:
        """Correct values that were read from the files, from position `start` on."""
        if self.overlaid is not None:
            first, own = self.overlaid
            low, high = max(first, start), min(first + len(own), start + len(values))
            if low < high:
                values[low - start : high - start] = own[low - first : high - first]

    def _map_chunk(self, number: int) -> Array:
        if number not in self._overlaid_chunks():
            return self._map_file(number)
        start = number * self.chunk_rows
        try:
            stored = self._map_file(number)
        except DamagedBufferError:
            if self.overlaid is None or self.overlaid[0] > start:  # it held committed rows
                raise
            stored = np.zeros((self.chunk_rows, *self.field.shape), self.field.dtype)
        else:
            assert self.overlaid is not None
            first, own = self.overlaid
            low = max(first, start)
            mine = own[low - first : start + self.chunk_rows - first]
            if stored[low - start :][: len(mine)].tobytes() == mine.tobytes():
                return stored
        self.apply_overlay(start, copy := stored.copy())
        self.in_memory.add(number)
        return copy

    def _map_file(self, number: int) -> Array:
        path = self.chunk_path(number)
        try:
            # Unlike the mmap module, Arrow keeps a mapping without keeping a descriptor.
            with pa.memory_map(path) as file:
                content = file.read_buffer()
        except FileNotFoundError:
            raise DamagedBufferError(f"chunk file {path} is missing") from None
        if content.size != self.chunk_bytes:
            raise DamagedBufferError(
                f"chunk file {path} has {content.size} bytes instead of {self.chunk_bytes}"
            )
        return np.frombuffer(content, self.field.dtype).reshape(-1, *self.field.shape)

    def reachable_end(self, first: int, end: int) -> int:
        """Map what exists of [first, end), which is past the commit, and return where it stops."""
        for number in self.unmapped(first, end):
            start = number << self.mapped.shift
            try:
                self.map(start, start + 1)
            except DamagedBufferError:
                return max(first, start)
        return end

    def is_set(self, position: int) -> bool:
        """Whether a value past the commit is there and not zero. Readers ask for every batch."""
        mapped = self.mapped
        if (chunk := mapped.chunks.get(position >> mapped.shift)) is not None:
            return bool(chunk.item(position & (self.chunk_rows - 1)))
        return self.reachable_end(position, position + 1) > position and self.is_set(position)

    def unmap_outside(self, first: int, end: int) -> None:
        wanted = self.mapped.numbers(first, end)
        chunks = {n: chunk for n, chunk in self.mapped.chunks.items() if n in wanted}
        if len(chunks) < len(self.mapped.chunks):
            self.mapped = replace(self.mapped, chunks=chunks)

    def delete_outside(self, low: int, high: int) -> None:
        """Delete the files of chunks that are wholly before `low` or wholly from `high` on."""
        for number in self.numbers_on_disk():
            if not low // self.chunk_rows <= number < -(-high // self.chunk_rows):
                os.unlink(self.chunk_path(number))

    def numbers_on_disk(self) -> list[int]:
        names = os.listdir(self.directory) if self.directory.is_dir() else []
        numbers = (match[1] for name in names if (match := self._chunk_file.fullmatch(name)))
        return [int(number) for number in numbers]

    def reserve(self, first: int, end: int) -> None:
        """Allocate blocks now: writing to a mapped hole on a full disk would be SIGBUS."""
        for number in self.unmapped(first, end):
            self._allocate(number)
        self.map(first, end)

    def _allocate(self, number: int) -> None:
        path = self.chunk_path(number)
        with files.explaining_full_disk(path), open(path, "ab") as file:
            is_new = not file.tell()
            try:
                os.posix_fallocate(file.fileno(), 0, self.chunk_bytes)
            except OSError:
                if is_new:
                    Path(path).unlink()
                raise

    def writable(self, number: int) -> mmap.mmap:
        if self._open is None or self._open[0] != number:
            with open(self.chunk_path(number), "r+b") as file:
                # A copy of the buffer may have turned reserved space into holes.
                with files.explaining_full_disk(file.name):
                    os.posix_fallocate(file.fileno(), 0, self.chunk_bytes)
                self._open = (number, mmap.mmap(file.fileno(), self.chunk_bytes))
        return self._open[1]

    def write(self, first: int, values: Array) -> None:
        content = np.ascontiguousarray(values, self.field.dtype).reshape(-1).view(np.uint8).data
        size = self.field.nbytes
        for number, low, high in self.mapped.pieces(first, first + len(values)):
            length = (high - low) * size
            self.writable(number)[low * size : high * size] = content[:length]
            content = content[length:]

    def clear_from(self, end: int) -> None:
        """Zero the rest of the chunk that holds position `end`, if a crash left anything there."""
        for number, low, _ in self.mapped.pieces(end, end + 1):
            if number in self.mapped.chunks and (rest := self.mapped.chunks[number][low:]).any():
                self.write(end, np.zeros_like(rest))
                files.sync(self.chunk_path(number))

    def cut_at(self, end: int) -> None:
        """Drop what follows position `end`, but leave the files that others map or link alone."""
        number, kept = divmod(end, self.chunk_rows)
        if kept:
            content = self.mapped.chunks[number][:kept].tobytes().ljust(self.chunk_bytes, b"\0")
            files.replace_durably(Path(self.chunk_path(number)), content)
        self.delete_outside(0, end)
        files.sync(self.directory)

    def sync(self, first: int, end: int) -> None:
        """Make positions [first, end) durable, given that earlier ones are."""
        numbers = self.mapped.numbers(first, end)
        for number in numbers:
            files.sync(self.chunk_path(number))
        if numbers and numbers[-1] * self.chunk_rows >= first:
            files.sync(self.directory)

    def close(self) -> None:
        self._open = None
        self.unmap_outside(0, 0)
