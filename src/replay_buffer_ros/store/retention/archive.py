"""Copy kept rows out of the ring's arrays, so that the chunks behind the ring can be deleted."""

from replay_buffer_ros import files
from replay_buffer_ros.errors import DiskFullError
from replay_buffer_ros.store.format.layout import overhead_bytes
from replay_buffer_ros.store.format.manifest import Manifest, Span
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.table import Table, block_rows
from replay_buffer_ros.store.view import View


def archive(view: View, rare: Table, settings: Settings) -> tuple[int, Span]:
    """Append durably to `rare`, and return the boundary row and the span to commit."""
    old_boundary, span = view.placement.stored_from, view.placement.rare_span
    # The next event's lead-up stays in the ring's arrays, however small the ring is.
    boundary = max(old_boundary, min(view.first, view.end - settings.rare.before - 2))
    needed = view.kept.with_predecessors() & Runs.span(0, boundary)
    rows, first = needed - Runs.span(0, old_boundary), span.first
    if span.size > 2 * needed.rank(old_boundary) and _has_room(rare, needed.size, settings):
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


def _has_room(rare: Table, rows: int, settings: Settings) -> bool:
    try:
        files.require_room(rare.root, rows * rare.row_bytes, settings.min_free_bytes)
    except DiskFullError:
        return False
    return True


def rows_within_budget(view: View, manifest: Manifest, max_bytes: int) -> int:
    """How many rows the ring may hold beside everything else. It can be negative."""
    protected = view.incidents.runs.with_predecessors()
    # Protected rows still in the ring will move over, so they are charged already.
    rare_rows = view.placement.rare_span.size + protected.size
    rare_rows -= protected.rank(view.placement.stored_from)
    row_bytes = view.schema.row_bytes
    others = overhead_bytes(manifest) + manifest.journal_end + rare_rows * (row_bytes + 8)
    return (max_bytes - others) // row_bytes
