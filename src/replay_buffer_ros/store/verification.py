"""Read every stored byte and report what is wrong."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.layout import SNAPSHOTS
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.snapshots import content_hash, snapshot_names
from replay_buffer_ros.store.tables.frames import have_frames, mapped_bytes
from replay_buffer_ros.store.tables.table import Table, block_rows


def verify(root: Path) -> list[str]:
    """Return one line for each problem in a buffer and its snapshots; none means intact."""
    try:
        problems = list(_problems(Log(root)))
    except DamagedBufferError as error:
        problems = [str(error)]
    for name in snapshot_names(root):
        problems += verify(root / SNAPSHOTS / name)
    return problems


def _problems(log: Log) -> Iterator[str]:
    view = log.view()
    for table in log.tables:
        yield from _metadata_problems(table)
    yield from _row_problems(log, log.tables.ring, log.tables.ring_frames, log.stored_from, log.end)
    yield from _row_problems(log, log.tables.rare, log.tables.rare_frames, *log.rare_span)
    for rows in view.kept.with_predecessors().blocks(1 << 20):
        view.read("valid", rows)  # raises if the rare region lacks one
    if log.manifest.snapshot and log.manifest.snapshot["hash"] != content_hash(view):
        yield f"{log.root} does not match its content hash"


def _metadata_problems(table: Table) -> Iterator[str]:
    for column in table.columns.values():
        path, expected = (
            column.directory / metadata.NAME,
            json.loads(metadata.array_document(column, 0)),
        )
        try:
            stored = json.loads(path.read_bytes())
            intact = all(stored[key] == expected[key] for key in ("data_type", "chunk_grid"))
        except (OSError, ValueError, LookupError, TypeError, RecursionError):
            intact = False
        if not intact:
            yield f"{path} is missing or damaged, so other Zarr readers cannot open that array"


def _row_problems(log: Log, table: Table, frames: Table, first: int, end: int) -> Iterator[str]:
    count, example = 0, 0
    for start in range(first, end, size := block_rows(table.row_bytes)):
        positions = np.arange(start, min(start + size, end))
        values = table.read(start, start + len(positions))
        ids = log.journal.facts.ids(values.get("row", positions))
        wrong = (checksums(values, ids) != values["checksum"]) | (values["valid"].view("u1") != 1)
        wrong |= ~have_frames(log.schema, values, mapped_bytes(frames.mapped))
        if wrong.any() and not count:
            example = positions[wrong][0]
        count += int(wrong.sum())
    if count:
        yield f"{table.root}: {count} rows fail their checksum, the first at index {example}"
