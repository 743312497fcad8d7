"""Take back a mirror's newest rows, which its source has lost."""

from dataclasses import replace

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.store.committer import append_incidents
from replay_buffer_ros.store.format.journal import BYTES, as_line, parse_line
from replay_buffer_ros.store.format.layout import LABELS
from replay_buffer_ros.store.format.manifest import Manifest, Span
from replay_buffer_ros.store.format.schema import FIRST, FRAME_STARTS
from replay_buffer_ros.store.format.tail import Ends
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.tables.frames import frame_lengths


def earlier_end(log: Log, end: int) -> int:
    """The nearest place before `end` at which the log could end, or else 0."""
    if end > log.stored_from and log.tables.ring.mapped["flags"].item(end - 1) & FIRST:
        end -= 1
    # An event at the next row would need its lead-up in the ring's arrays.
    lead_up = log.settings.rare.before + 1 if log.stored_from else 0
    return end if end > log.stored_from + lead_up else 0


def journal_end_before(log: Log, row: int) -> int:
    text, end = log.tables.journal.mapped[BYTES].read(0, log.journal.end).tobytes(), log.journal.end
    while (
        end
        and (parse_line(text[(start := text.rfind(b"\n", 0, end - 1) + 1) : end - 1]) or {})["at"]
        >= row
    ):
        end = start
    return end


def rewind(log: Log, end: int, labels: int) -> None:
    """Right after a checkpoint. A crash in here leaves rows that the source refuses again."""
    old, tables = log.manifest, log.tables
    new = (
        _as_of(log, end)
        if end
        else Manifest(old.buffer_id, old.schema, old.chunk_rows, old.settings)
    )
    assert old.mirror is not None
    # Readers start afresh after each of the two, since they may come to the files in between.
    replace(new, mirror=old.mirror._replace(rewinds=old.rewinds + 1)).write(log.root)
    for table, stop in zip(tables.appended, Ends.of(new), strict=True):
        for column in table.columns.values():
            column.cut_at(stop)
    if not end:
        for table in (tables.rare, tables.rare_frames, tables.incidents):
            table.delete_outside(0, 0)
    lines = b"".join(as_line(each) + b"\n" for each in log.labels.records[:labels])
    files.replace_durably(log.root / LABELS, lines)
    replace(new, mirror=old.mirror._replace(rewinds=old.rewinds + 2)).write(log.root)


def _as_of(log: Log, end: int) -> Manifest:
    old, view, frames_end = log.manifest, log.view(), 0
    if view.schema.encoded:
        last = view.read_stored(np.array([end - 1]))
        frames_end = int((last[FRAME_STARTS] + frame_lengths(view.schema, last)).max())
    # Later ones may owe an event to the rows that go. The source says again what is protected.
    incidents = view.incidents.all[view.incidents.all["first"] <= log.stored_from].copy()
    incidents["end"] = np.minimum(incidents["end"], end)
    after = Span(old.incidents.end, old.incidents.end)
    span = append_incidents(log.tables.incidents, after, incidents)
    log.tables.incidents.extend_shapes(after.end, span.end)
    return replace(
        old, ring=Span(log.stored_from, end), incidents=span, open_incident=None, open_reach={},
        evicted_incidents={}, journal_end=journal_end_before(log, end),
        ring_frames=Span(old.ring_frames.first, frames_end),
    )  # fmt: skip
