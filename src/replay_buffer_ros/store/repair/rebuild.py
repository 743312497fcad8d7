"""Write the saved rows as a new buffer, and list what is lost."""

import shutil
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError, WriterBusyError
from replay_buffer_ros.store.committer import append_incidents
from replay_buffer_ros.store.creation import check_vacant
from replay_buffer_ros.store.format.camera import Bytes
from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.format.journal import Facts, Journal, Record
from replay_buffer_ros.store.format.layout import PRIORITIES, SPARE_ROOT, Tables, overhead_bytes
from replay_buffer_ros.store.format.manifest import Manifest, Span
from replay_buffer_ros.store.format.schema import FIRST, FRAME_STARTS, Schema
from replay_buffer_ros.store.format.tail import overlay_tail
from replay_buffer_ros.store.labels.file import write_labels
from replay_buffer_ros.store.lock import has_writer
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.repair.history import History, read_history
from replay_buffer_ros.store.repair.labels import moved_labels
from replay_buffer_ros.store.repair.reading import best_manifest, file_bytes, read_rows
from replay_buffer_ros.store.repair.records import event_names, new_records
from replay_buffer_ros.store.repair.salvage import intact_rows, listed_incidents, raised_incidents
from replay_buffer_ros.store.repair.selection import Saved, incident_entries, protection, select
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.snapshots import snapshot_names
from replay_buffer_ros.store.tables.frames import FrameAppender, frames_of
from replay_buffer_ros.store.tables.table import Table, block_rows

_RANGES_LISTED = 20


class Repaired(NamedTuple):
    transitions: int
    incidents: int
    lost: list[str]
    left_behind: list[str]  # intact, but not part of the new buffer


def repair(root: Path, out: Path) -> Repaired:
    """`root` is only read. The root document of `out` comes last, so it is whole or no buffer."""
    manifest, is_commit = best_manifest(root)
    if has_writer(root):
        raise WriterBusyError(f"{root} is being recorded; stop that, or repair a snapshot of it")
    if out.resolve().is_relative_to(root.resolve()):
        raise InvalidInputError(f"{out} is inside {root}, which is to be left as it is")
    check_vacant(out)
    tables = Tables.at(root, manifest)
    overlay_tail(root, tables, manifest)
    history = read_history(tables.journal, manifest.journal_end)
    found = intact_rows(tables, manifest.schema, history)
    listed, all_listed = listed_incidents(tables.incidents, manifest)
    since = manifest.ring.end if all_listed else 0
    events, incident = protection(found, listed, raised_incidents(found, history, manifest, since))
    if (selection := select(found, manifest, incident != 0)) is None:
        raise DamagedBufferError(f"{root} has no transition that can be saved")
    saved, chosen = selection
    entries = incident_entries(saved, events[chosen], incident[chosen])
    names = event_names(
        history, [saved.new["events"], entries["events"], list(manifest.evicted_incidents)]
    )
    if not is_commit:  # so the ring has moved on since
        manifest = replace(
            manifest,
            ring=Span(saved.ring_first, max(manifest.ring.end, saved.end)),
            stored_from=saved.ring_first,
        )
    lost = [*_lost_rows(manifest, found, saved, listed), *_lost_facts(history, saved, names)]
    moved = moved_labels(root, manifest, history, saved)
    records, saved.new["provenance"] = new_records(
        history, saved, names, moved.resumed, is_whole=not lost
    )
    _write(out, manifest, tables, saved, records, moved.labels, entries)
    lost += ["some labels, with any discards among them"] * (not moved.is_whole)
    lost += ["the last commit, so losses at the end cannot be listed"] * (not is_commit)
    lost += ["some of the list of incidents, which were found again by their events"] * (
        not all_listed
    )
    left = [f"snapshot {name}; repair it with --snapshot" for name in snapshot_names(root)]
    left += [f"the priorities of {each.stem}" for each in sorted((root / PRIORITIES).glob("*.npz"))]
    view = Log(out).view()
    return Repaired(view.size, len(view.incidents.all), lost, left)


def _write(
    out: Path,
    old: Manifest,
    source: Tables,
    saved: Saved,
    records: list[Record],
    labels: list[Record],
    entries: Array,
) -> None:
    needed = len(saved.old) * (old.schema.row_bytes + 8) + overhead_bytes(old) // 2
    files.require_room(out, needed, old.settings.min_free_bytes)
    tables = Tables.at(out, old)
    try:
        out.mkdir(parents=True, exist_ok=True)
        journal = Journal(tables.journal)
        tables.journal.create()
        for record in records:
            journal.accept(record, journal.append(record))
        tables.journal.create(journal.end)
        write_labels(out, labels)
        tables.incidents.create(len(entries))
        rare, ring = slice(saved.in_rare), slice(saved.in_rare, None)
        frames = []
        for table, its_frames, first, part in (
            (tables.rare, tables.rare_frames, 0, rare),
            (tables.ring, tables.ring_frames, saved.ring_first, ring),
        ):
            table.create(first + len(saved.old[part]))
            its_frames.create()
            appender = FrameAppender(its_frames, 0)
            rows = saved.old[part], saved.new[part]
            _copy(source, table, appender, first, *rows, old.schema, journal.facts)
            its_frames.create(appender.end)
            frames.append(Span(0, appender.end))
        new = replace(
            old, buffer_id=uuid.uuid4().hex, ring=Span(saved.ring_first, saved.end),
            stored_from=saved.ring_first, rare=Span(0, saved.in_rare),
            incidents=append_incidents(tables.incidents, Span(), entries), open_incident=None,
            open_reach={}, journal_end=journal.end, snapshot=None, mirror=None,
            rare_frames=frames[0], ring_frames=frames[1],
        )  # fmt: skip
        files.sync_tree(out)
        new.write(out, SPARE_ROOT)
        new.write(out)
        files.sync(out.parent)
    except BaseException:
        for table in tables:
            shutil.rmtree(table.root, ignore_errors=True)
        raise
    finally:
        for table in tables:
            table.close()


def _copy(
    source: Tables,
    table: Table,
    frames: FrameAppender,
    first: int,
    old: Array,
    new: Array,
    schema: Schema,
    facts: Facts,
) -> None:
    table.reserve(first, first + len(old))
    for start in range(0, len(old), size := block_rows(schema.row_bytes)):
        was, now = old[start : start + size], new[start : start + size]
        values = _read_again(source, was, schema)
        if schema.encoded:
            values[FRAME_STARTS][:] = [
                *map(frames.append, _frames_again(source, was, values, schema))
            ]
        for name in values.keys() & set(new.dtype.names or ()):
            values[name][:] = now[name]
        for name in (each for each in schema.values if not each.startswith("observation/")):
            values[name][now["flags"] & FIRST != 0] = 0
        values["checksum"], values["valid"][:] = checksums(values, facts.ids(now["row"])), True
        table.write(first + start, values | {"row": now["row"]})


def _read_again(source: Tables, rows: Array, schema: Schema) -> dict[str, Array]:
    """They get new checksums, so a failing disk must not change them unnoticed."""
    values = {
        n: np.empty((len(rows), *each.shape), each.dtype) for n, each in schema.columns.items()
    }
    for table, mine in ((source.ring, rows["in_ring"]), (source.rare, ~rows["in_ring"])):
        order = np.flatnonzero(mine)[rows["position"][mine].argsort()]
        part = read_rows(table, rows["position"][order])
        for name, column in values.items():
            column[order] = part[name]
    if (checksums(values, rows["id"]) != rows["checksum"]).any():
        raise _changed(source)
    return values


def _frames_again(
    source: Tables, rows: Array, values: dict[str, Array], schema: Schema
) -> Iterator[list[Bytes | None]]:
    for at, in_ring in enumerate(rows["in_ring"].tolist()):
        row = {name: column[at : at + 1] for name, column in values.items()}
        (frames,) = frames_of(
            schema, row, file_bytes(source.ring_frames if in_ring else source.rare_frames)
        )
        if None in frames:
            raise _changed(source)
        yield frames


def _changed(source: Tables) -> DamagedBufferError:
    return DamagedBufferError(f"{source.ring.root.parent} changed while it was read; try again")


def _lost_rows(manifest: Manifest, found: Array, saved: Saved, listed: Array) -> Iterator[str]:
    intact = Runs.of_rows(saved.old["row"][saved.is_transition])
    intact |= Runs.of_rows(found["row"][found["step"] == 0])
    end = max(manifest.ring.end, int(found["row"][-1]) + 1)
    is_ring = manifest.settings.retention == "fifo"
    ordinary = Runs.span(manifest.ring.first + 1 if is_ring else manifest.stored_from + 1, end)
    ordinary -= intact if is_ring else Runs.of_rows(found["row"])
    protected = (Runs.of(listed["first"], listed["end"]) & Runs.span(0, end)) - intact
    for what, runs in (("of incidents", protected), ("in the ring", ordinary - protected)):
        if runs:
            ranges = [f"{a}-{b - 1}" for a, b in runs.edges.reshape(-1, 2)[:_RANGES_LISTED]]
            more = ["..."] * (len(runs.starts) > _RANGES_LISTED)
            yield f"up to {runs.size:,} transitions {what}: rows {', '.join(ranges + more)}"
    intact_in_rare = int((found["row"] < manifest.stored_from).sum())
    if not is_ring and intact_in_rare < manifest.rare.size:
        yield f"up to {manifest.rare.size - intact_in_rare:,} rows of the reservoir"


def _lost_facts(history: History, saved: Saved, names: list[str]) -> Iterator[str]:
    if unnamed := [name for bit, name in enumerate(names) if bit not in history.events]:
        yield f"the names of the events that are now {', '.join(unnamed)}"
    if count := int((~np.isin(saved.old["provenance"], list(history.provenance))).sum()):
        yield f"the provenance of {count:,} rows"
    if not history.is_whole or unnamed or count:
        yield "part of the journal, with any marks, discards and provenance values in it"
