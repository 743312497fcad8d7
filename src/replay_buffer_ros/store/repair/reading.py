"""Read files that may be missing, short or wrong. Whatever is not there reads as zeros."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from replay_buffer_ros.errors import DamagedBufferError, ReplayBufferError
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.camera import Bytes
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.journal import BYTES
from replay_buffer_ros.store.format.layout import SNAPSHOTS, SPARE_ROOT
from replay_buffer_ros.store.format.manifest import Manifest, read_manifest
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.snapshots import snapshot_names
from replay_buffer_ros.store.tables.column import Column
from replay_buffer_ros.store.tables.frames import ByteSource
from replay_buffer_ros.store.tables.table import Table, block_rows


def best_manifest(root: Path) -> tuple[Manifest, bool]:
    """The last commit and True, or else an older one, which still describes the columns."""
    try:
        return read_manifest(root), True
    except ReplayBufferError as error:
        older = (f"{SNAPSHOTS}/{name}/{metadata.NAME}" for name in snapshot_names(root))
        for name in (SPARE_ROOT, *older):
            with suppress(ReplayBufferError):
                return read_manifest(root, name), False
        if isinstance(error, DamagedBufferError):
            raise DamagedBufferError(f"{error}, and nothing else describes its columns") from None
        raise


def chunk_positions(column: Column) -> Runs:
    starts = np.array(column.numbers_on_disk(), np.int64) * column.chunk_rows
    first, values = column.overlaid or (0, ())
    return Runs.of(starts, starts + column.chunk_rows) | Runs.span(first, first + len(values))


def read_column(column: Column, positions: Rows) -> Array:
    """The values at sorted positions."""
    values = np.zeros((len(positions), *column.field.shape), column.field.dtype)
    runs = Runs.of_rows(positions)
    for start, low, high in zip(runs.starts.tolist(), runs.ranks, runs.ranks[1:], strict=False):
        _read_into(column, start, values[low:high])
    return values


def _read_into(column: Column, start: int, values: Array) -> None:
    content, size = values.reshape(-1).view(np.uint8).data, column.field.nbytes
    for number, low, high in column.mapped.pieces(start, start + len(values)):
        part, content = content[: (high - low) * size], content[(high - low) * size :]
        with suppress(OSError), open(column.chunk_path(number), "rb") as file:
            file.seek(low * size)
            file.readinto(part)
    column.apply_overlay(start, values)


def file_bytes(frames: Table) -> ByteSource:
    def read(first: int, end: int) -> Bytes:
        _read_into(frames.columns[BYTES], first, content := np.zeros(end - first, np.uint8))
        return content.data

    return read


def read_rows(table: Table, positions: Rows) -> dict[str, Array]:
    return {name: read_column(column, positions) for name, column in table.columns.items()}


def written_rows(table: Table) -> Iterator[tuple[Rows, dict[str, Array]]]:
    """Every position that has a checksum, whatever a commit says, a block at a time."""
    sums = table.columns["checksum"]
    for candidates in chunk_positions(sums).blocks(1 << 20):
        written = candidates[read_column(sums, candidates) != 0]
        for start in range(0, len(written), size := block_rows(table.row_bytes)):
            yield (positions := written[start : start + size]), read_rows(table, positions)
