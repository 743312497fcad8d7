"""Choose a capacity that the disk can hold, and say when a given one cannot fit."""

from dataclasses import replace
from pathlib import Path

from replay_buffer_ros import files
from replay_buffer_ros.store.format.layout import mappable_rows, overhead_bytes, size_chunks
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.format.schema import Schema
from replay_buffer_ros.store.retention.budget import stored_bytes
from replay_buffer_ros.store.retention.settings import Settings

_RING_SHARE = 0.5  # of the free space; the rest is for incidents, snapshots and other programs
_MOST_SHARE = 0.8  # should frames be larger than expected
# With the row before it, and as many again that have left the sample but not yet the disk.
_RESERVOIR_ROWS = 4


def with_fitting_capacity(
    root: Path, schema: Schema, settings: Settings, chunk_rows: int | None
) -> Settings:
    """Lower the capacity until a new buffer at `root` has room to spare."""
    room = files.room(root, settings.min_free_bytes)
    if settings.max_bytes is None or settings.max_bytes > room:
        fitting = _fitting_capacity(schema, settings, room)
        # A disk that is full today must not leave the buffer with a useless ring for ever.
        if fitting > settings.rare.before:
            settings = replace(settings, capacity=min(settings.capacity, fitting))
            most = int(room * _MOST_SHARE)
            may_outgrow = schema.encoded and settings.capacity * schema.decoded_bytes > most
            if may_outgrow and settings.retention == "fifo" and settings.max_bytes is None:
                settings = replace(settings, max_bytes=most)
    # A smaller ring has smaller chunks, so the limit moves with it.
    while (
        most := mappable_rows(schema, size_chunks(schema, settings, chunk_rows))
    ) < settings.ring_rows(schema):
        settings = replace(settings, capacity=most * 9 // 10)
    return settings


def misfit(root: Path, manifest: Manifest, settings: Settings) -> str | None:
    """Say why the disk will fill before the ring does, if it will."""
    each, overhead = _transition_bytes(manifest.schema, settings), overhead_bytes(manifest)
    needed = min(settings.capacity * each + overhead, settings.max_bytes or 1 << 62)
    room = files.room(root, settings.min_free_bytes) + stored_bytes(manifest)
    if needed <= room:
        return None
    fitting = _fitting_capacity(manifest.schema, settings, room)
    return (
        f"capacity is {settings.capacity:,}, which takes {needed:,} bytes, but {root} has room "
        f"for {max(room, 0):,}. Recording will pause when the disk is full"
    ) + f"; a capacity of {fitting:,} would leave room to spare" * (fitting > settings.rare.before)


def _fitting_capacity(schema: Schema, settings: Settings, room: int) -> int:
    """Partly filled chunks and the reserve come first, and a larger ring has larger ones."""
    each = _transition_bytes(schema, settings)
    largest = replace(settings, capacity=max(int(room * _RING_SHARE) // each, 1))
    overhead = overhead_bytes(Manifest("", schema, size_chunks(schema, largest), largest))
    return int((room - overhead) * _RING_SHARE) // each


def _transition_bytes(schema: Schema, settings: Settings) -> int:
    return schema.row_bytes * (_RESERVOIR_ROWS if settings.retention == "reservoir" else 1)
