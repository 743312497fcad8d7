"""Copy kept rows out of the ring's arrays, so that the chunks behind the ring can be deleted."""

from replay_buffer_ros import files
from replay_buffer_ros.store.format.layout import chunk_set_bytes, overhead_bytes
from replay_buffer_ros.store.format.manifest import Manifest, Span
from replay_buffer_ros.store.retention.reserve import DOCUMENTS_BYTES, reserved_bytes
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.table import Table, block_rows
from replay_buffer_ros.store.view import View


def archive_limit(view: View, settings: Settings) -> int:
    """The next event's lead-up stays in the ring's arrays, however small the ring is."""
    return min(view.first, view.end - settings.rare.before - 2)


def archive(view: View, rare: Table, settings: Settings) -> tuple[int, Span]:
    """Append durably to `rare`, and return the boundary row and the span to commit.

    One call moves about a chunk of rows, so that a full disk frees as much as it fills.
    """
    old_boundary, span = view.placement.stored_from, view.placement.rare_span
    boundary = max(old_boundary, archive_limit(view, settings))
    kept = view.kept.with_predecessors()
    most = kept.rank(old_boundary) + min(each.chunk_rows for each in rare.columns.values())
    boundary = min([boundary, *kept.members(most, most + 1).tolist()])
    needed = kept & Runs.span(0, boundary)
    rows, first = needed - Runs.span(0, old_boundary), span.first
    if span.size > 2 * needed.rank(old_boundary) and _can_append(rare, span.end, needed.size):
        rows, first = needed, span.end  # mostly evicted rows: start again with the live ones
    end = span.end
    rare.reserve(end, end + rows.size)
    for block in rows.blocks(block_rows(rare.row_bytes)):
        values = {name: view.read(name, block) for name in view.schema.columns}
        # The next row, which shows that an episode stopped here, may not be kept.
        flags = view.flags(block)
        values["checksum"] ^= flags ^ values["flags"]
        rare.write(end, values | {"row": block, "flags": flags})
        end += len(block)
    rare.sync(span.end, end)
    return boundary, Span(first, end)


def _can_append(rare: Table, end: int, rows: int) -> bool:
    """It frees more than it takes, so it may use the reserve and the space that must stay free."""
    room = files.room(rare.root, DOCUMENTS_BYTES) + reserved_bytes(rare.root.parent)
    return rare.bytes_to_reserve(end, end + rows) <= room


def rows_within_budget(view: View, manifest: Manifest, max_bytes: int) -> int:
    """How many rows the ring may hold beside everything else. It can be negative."""
    protected = view.incidents.runs.with_predecessors()
    # Protected rows still in the ring will move over, so they are charged already.
    rare_rows = view.placement.rare_span.size + protected.size
    rare_rows -= protected.rank(view.placement.stored_from)
    row_bytes = view.schema.row_bytes
    others = overhead_bytes(manifest) + manifest.journal_end + rare_rows * (row_bytes + 8)
    if view.placement.rare_span.first:  # the reserve no longer fits in the slack of that end
        others += chunk_set_bytes(manifest, "rare")
    return (max_bytes - others) // row_bytes
