"""The source's side: cut the piece that follows a mirror's cursor."""

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.buffer import ReplayBuffer
from replay_buffer_ros.store.format.field import Rows
from replay_buffer_ros.store.format.journal import BYTES, as_line, parse_line
from replay_buffer_ros.store.format.schema import FIRST, FRAME_STARTS
from replay_buffer_ros.store.mirror.piece import (
    Cursor,
    Header,
    Piece,
    incidents_hash,
    journal_hash,
    labels_hash,
    row_hash,
)
from replay_buffer_ros.store.retention.appending import standing_alone
from replay_buffer_ros.store.retention.budget import frame_sizes
from replay_buffer_ros.store.retention.reservoir import NO_THRESHOLD
from replay_buffer_ros.store.runs import FOREVER, Runs
from replay_buffer_ros.store.tables.table import MappedTable
from replay_buffer_ros.store.view import View

_LONGEST_LINE = 2 << 20


def cut_piece(buffer: ReplayBuffer, cursor_text: str, max_bytes: int) -> bytes:
    with buffer.frozen_log() as log:
        view, journal, journal_end = log.view(), log.tables.journal.mapped, log.journal.end
        threshold = log.reservoir.threshold if log.reservoir else NO_THRESHOLD
    newest = view.read("stamp_ns", np.arange(max(view.end - 1, 0), view.end)).max(initial=0)
    header = Header(
        "ring", buffer.id, buffer.settings.to_json(), view.first, view.end, view.recorded,
        buffer.recorded_at_open, int(newest), threshold, [*view.incidents.evicted.items()],
        (buffer.snapshot_info or {}).get("hash"), view.growing,
    )  # fmt: skip
    if not cursor_text:
        header.schema = view.schema.to_json()
    elif (cursor := Cursor.parse(cursor_text)).buffer_id != buffer.id:
        raise InvalidInputError("the mirror is of another buffer than the one that is served")
    elif cursor.labels_hash != labels_hash(view.takes.records[: cursor.labels]):
        header.kind = "other labels"
    elif not _has_its_past(view, journal, journal_end, cursor):
        header.kind = "other rows"
    else:
        return _following(view, journal, journal_end, cursor, header, max_bytes).to_bytes()
    return Piece(header).to_bytes()


def _has_its_past(view: View, journal: MappedTable, journal_end: int, cursor: Cursor) -> bool:
    if cursor.end > view.end or cursor.journal_end > journal_end:
        return False
    if cursor.journal_hash != journal_hash(journal, cursor.journal_end):
        return False
    # After a power loss, the next run began at a row that the mirror has gone past.
    if _lines(journal, cursor.journal_end, journal_end, -1, 0)[1] < cursor.end:
        return False
    is_evicted = cursor.end <= view.placement.stored_from
    return is_evicted or cursor.row_hash == row_hash(view, cursor.end)


def _lines(journal: MappedTable, start: int, end: int, until: int, room: int) -> tuple[bytes, int]:
    """The records up to row `until`, within about `room`, and the row of the next record."""
    text = journal[BYTES].read(start, min(end, start + room + _LONGEST_LINE)).tobytes()
    size = 0
    while (stop := text.find(b"\n", size)) >= 0:
        if (record := parse_line(text[size:stop])) is None:
            raise InvalidInputError("the cursor is not at the start of a record")
        if record["at"] > until or size > room:
            return text[:size], record["at"]
        size = stop + 1
    return text[:size], FOREVER if start + size == end else until


def _following(
    view: View, journal: MappedTable, journal_end: int, cursor: Cursor, header: Header, room: int
) -> Piece:
    labels, sent = b"", cursor.labels
    while sent < len(view.takes.records) and len(labels) <= room:
        labels, sent = labels + as_line(view.takes.records[sent]) + b"\n", sent + 1
    stored_from, start, gap = view.placement.stored_from, cursor.end, Runs()
    if is_behind := cursor.gap_from is not None or start < stored_from:
        # The mirror's last row comes again, since only the source knows if its episode went on.
        since = max(start - 1, 0) if cursor.gap_from is None else cursor.gap_from
        start, gap = stored_from, view.kept.with_predecessors() & Runs.span(since, stored_from)
    rows = _fitting(view, gap or Runs.span(start, view.end), room)
    if is_behind and not gap:  # a new ring with no ordinary step would bias every batch
        ordinary = (Runs.span(start + 1, view.end) - view.incidents.runs).members(0, 2)
        rows = np.arange(start, max(rows.max(initial=start), ordinary.max(initial=0)) + 1)
    until = int(rows[-1]) + 2 if len(rows) else start
    # Rows need the records before them, and labels that discard them should come first too.
    limit = _lines(journal, cursor.journal_end, journal_end, until, room)[1]
    rows = rows[rows < (limit if sent == len(view.takes.records) else 0)]
    if not gap and len(rows) and view.read("flags", rows[-1:]) & FIRST:
        rows = np.append(rows, rows[-1] + 1) if rows[-1] + 1 < limit else rows[:-1]
    header.kind = "gap" if gap or (is_behind and not len(rows)) else "ring"
    end = int(rows[-1]) + 1 if len(rows) else start
    lines = _lines(journal, cursor.journal_end, journal_end, end, room)[0]
    is_whole = cursor.journal_end + len(lines) == journal_end and sent == len(view.takes.records)
    header.is_last = header.kind == "ring" and end == view.end and is_whole
    named = cursor.events + sum(
        (parse_line(n) or {})["kind"] == "event" for n in lines.splitlines()
    )
    incidents = _incidents(
        view, cursor, header, end if header.kind == "ring" else cursor.end, named
    )
    parts = {"rows": Runs.of_rows(rows).edges.tobytes(), "journal": lines, "labels": labels}
    return Piece(header, {**parts, "incidents": incidents, **_columns(view, rows, bool(gap))})


def _fitting(view: View, wanted: Runs, room: int) -> Rows:
    rows = wanted.members(0, room // view.schema.column_bytes + 2)
    if view.schema.encoded and len(rows):
        sizes = (frame_sizes(view, rows) + view.schema.column_bytes).cumsum()
        rows = rows[: max(int(sizes.searchsorted(room)), 1)]
    return rows


def _incidents(view: View, cursor: Cursor, header: Header, end: int, named: int) -> bytes:
    """As they stand for a log that has only got to row `end`, and has named so many events."""
    now = view.incidents
    closed = now.all[: now.all["first"].searchsorted(end)]
    if named < len(view.facts.events):
        closed = closed.copy()
        closed["events"] &= (1 << named) - 1
        closed = closed[closed["events"] != 0]
    is_open = bool(len(closed) and now.open and closed["first"][-1] == now.open.first)
    if is_open or (len(closed) and closed["end"][-1] > end):
        closed, header.open_incident = closed[:-1], closed[-1].tolist()
        header.reach = [each for each in now.reach.items() if is_open and each[0] < named]
    if (
        cursor.incidents <= len(closed)
        and incidents_hash(closed[: cursor.incidents]) == cursor.incidents_hash
    ):
        header.incidents_kept = cursor.incidents
    return closed[header.incidents_kept :].tobytes()


def _columns(view: View, rows: Rows, is_gap: bool) -> dict[str, bytes]:
    view.check(rows, 0, 0)
    values = standing_alone(view, rows) if is_gap else view.read_stored(rows)
    parts = {name: each.tobytes() for name, each in values.items() if name != FRAME_STARTS}
    frames = []
    for name in view.schema.encoded:
        frames += view.frames(name, rows[new_frames(values[name])])
    return parts | {"frames": b"".join(frames)}


def new_frames(references: Rows) -> Rows:
    """The rows of a piece whose frame is not that of the row before, and so is sent."""
    return np.flatnonzero(np.diff(references, axis=0, prepend=0 * references[:1]).any(1))
