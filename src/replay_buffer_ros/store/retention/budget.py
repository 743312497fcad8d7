"""How much of the ring a byte budget leaves room for."""

from bisect import bisect_left

import numpy as np

from replay_buffer_ros.store.format.field import Rows
from replay_buffer_ros.store.format.layout import chunk_set_bytes, overhead_bytes
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.format.schema import FRAME_STARTS
from replay_buffer_ros.store.format.tail import tail_bytes
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.frames import frame_lengths
from replay_buffer_ros.store.view import View


def frame_sizes(view: View, rows: Rows) -> Rows:
    references = {name: view.placement.read(name, rows) for name in view.schema.encoded}
    sizes: Rows = frame_lengths(view.schema, references).sum(1)
    return sizes


def frames_size(view: View, rows: Runs) -> int:
    blocks = rows.blocks(1 << 20) if view.schema.encoded else ()
    return sum(int(frame_sizes(view, each).sum()) for each in blocks)


def stored_bytes(manifest: Manifest) -> int:
    """Of the rows in both regions, with their frames."""
    rows = manifest.ring.end - manifest.stored_from + manifest.rare.size
    frames = manifest.ring_frames.size + manifest.rare_frames.size
    return rows * manifest.schema.column_bytes + frames


def rows_within_budget(view: View, manifest: Manifest, settings: Settings, budget: int) -> int:
    """How many rows the ring may hold beside everything else. It can be negative."""
    regions, column_bytes = view.placement.regions, view.schema.column_bytes
    # Protected rows still in the ring will move over, so they are charged already.
    moving = view.incidents.runs.with_predecessors() & Runs.span(regions.stored_from)
    written = moving & Runs.span(0, view.end)
    room = budget - overhead_bytes(manifest) - manifest.journal_end - tail_bytes(settings)
    room -= (regions.rare.size + moving.size) * (column_bytes + 8) + regions.rare_frames.size
    # While a chunk of frames moves, it is in both regions.
    room -= frames_size(view, written) + sum(manifest.chunk_rows.get("rare_frames", {}).values())
    if regions.rare.first:  # the reserve no longer fits in the slack of that end
        room -= chunk_set_bytes(manifest, "rare")
    if not view.schema.encoded or not view.end:
        return room // view.schema.row_bytes

    def bytes_of(rows: int) -> int:
        starts = view.read(FRAME_STARTS, np.array([view.end - rows]))
        return rows * column_bytes + view.frames_end - int(starts.min())

    held = view.end - regions.stored_from
    if (used := bytes_of(held)) <= room:  # later rows are taken to be like these
        return held * room // used
    return bisect_left(range(1, held + 1), room + 1, key=bytes_of)
