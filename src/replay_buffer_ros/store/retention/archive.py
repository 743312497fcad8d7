"""Copy kept rows out of the ring's arrays, so that the chunks behind the ring can be deleted."""

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.store.format.journal import BYTES
from replay_buffer_ros.store.format.layout import Tables
from replay_buffer_ros.store.format.manifest import Regions, Span
from replay_buffer_ros.store.format.schema import FRAME_STARTS
from replay_buffer_ros.store.retention.appending import RareAppender
from replay_buffer_ros.store.retention.budget import frame_sizes, frames_size
from replay_buffer_ros.store.retention.reserve import DOCUMENTS_BYTES, reserved_bytes
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.view import View


def archive_limit(view: View, settings: Settings) -> int:
    """The next event's lead-up stays in the ring's arrays, however small the ring is."""
    return max(min(view.first, view.end - settings.rare.before - 2), view.placement.stored_from)


def frees_a_chunk(view: View, settings: Settings) -> bool:
    placement, limit = view.placement, archive_limit(view, settings)
    shift = min(column.shift for column in placement.ring.values())
    return limit >> shift > placement.stored_from >> shift or any(
        _frames_from(view, limit) >> column.shift > placement.regions.frames_from >> column.shift
        for column in placement.ring_frames.values()
    )


def archive(view: View, tables: Tables, settings: Settings) -> Regions:
    """Append durably to the rare arrays, and return the regions to commit.

    One call moves about a chunk of rows, so that a full disk frees as much as it fills.
    """
    old, kept = view.placement.regions, view.kept.with_predecessors()
    boundary = min(archive_limit(view, settings), _after_a_chunk(view, tables, kept))
    needed = kept & Runs.span(0, boundary)
    rows, firsts = needed - Runs.span(0, old.stored_from), (old.rare.first, old.rare_frames.first)
    if old.rare.size > 2 * needed.rank(old.stored_from) and _can_append(view, tables, needed):
        # Mostly evicted rows: start again with the live ones.
        rows, firsts = needed, (old.rare.end, old.rare_frames.end)
    rare = RareAppender(tables, old)
    rare.copy(view, rows)
    rare.sync()
    frames = Span(firsts[1], rare.frames.end)
    return Regions(boundary, Span(firsts[0], rare.end), _frames_from(view, boundary), frames)


def _after_a_chunk(view: View, tables: Tables, kept: Runs) -> int:
    """The first kept row that one chunk of each rare array would not hold."""
    first = kept.rank(view.placement.stored_from)
    count = min(each.chunk_rows for each in tables.rare.columns.values())
    if view.schema.encoded and len(rows := kept.members(first, first + count)):
        sizes = frame_sizes(view, rows).cumsum()
        count = max(int(sizes.searchsorted(tables.rare_frames.columns[BYTES].chunk_bytes)), 1)
    return min([view.end, *kept.members(first + count, first + count + 1).tolist()])


def _frames_from(view: View, boundary: int) -> int:
    """Where the ring's frames begin for the rows from `boundary` on. Damage deletes nothing."""
    old, row = view.placement.regions, np.array([boundary])
    if boundary == old.stored_from or not view.schema.encoded:
        return old.frames_from
    if any(None in view.frames_if_intact(name, row) for name in view.schema.encoded):
        return old.frames_from
    return int(view.read(FRAME_STARTS, row).min())


def _can_append(view: View, tables: Tables, rows: Runs) -> bool:
    """It frees more than it takes, so it may use the reserve and the space that must stay free."""
    rare, regions = tables.rare, view.placement.regions
    room = files.room(rare.root, DOCUMENTS_BYTES) + reserved_bytes(rare.root.parent)
    end = regions.rare_frames.end
    room -= tables.rare_frames.bytes_to_reserve(end, end + frames_size(view, rows))
    return rare.bytes_to_reserve(regions.rare.end, regions.rare.end + rows.size) <= room
