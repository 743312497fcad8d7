"""Named, immutable versions of a buffer. Each is a complete buffer in its own directory."""

import fcntl
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from replay_buffer_ros import files
from replay_buffer_ros.checks import check_name
from replay_buffer_ros.errors import AlreadyExistsError, NotFoundError, suggest
from replay_buffer_ros.store.committer import append_incidents
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.checksum import reflagged
from replay_buffer_ros.store.format.layout import SNAPSHOTS, SPARE_ROOT, Tables
from replay_buffer_ros.store.format.manifest import Span, read_manifest
from replay_buffer_ros.store.format.tail import Ends
from replay_buffer_ros.store.labels.file import write_labels
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.column import Column
from replay_buffer_ros.store.view import View


def snapshot_names(root: Path) -> list[str]:
    found = (root / SNAPSHOTS).glob(f"[!.]*/{metadata.NAME}")
    return sorted(path.parent.name for path in found)


def snapshot_path(root: Path, name: str) -> Path:
    read_manifest(root)
    if name not in (names := snapshot_names(root)):
        raise NotFoundError(f"{root} has no snapshot {name!r}; {suggest(name, names)}")
    return root / SNAPSHOTS / name


def list_snapshots(root: Path) -> list[dict[str, Any]]:
    """Return each snapshot's name, time, size and content hash, oldest first."""
    found = [read_manifest(root / SNAPSHOTS / name).snapshot for name in snapshot_names(root)]
    return sorted(filter(None, found), key=lambda each: each["created"])


def content_hash(view: View) -> str:
    """SHA-256 over the kept rows' checksums and all that decides how they are sampled."""
    facts = view.facts
    described = [
        view.schema.to_json(), view.recorded, facts.events, list(facts.marks), facts.discarded,
        [(record.row, record.values) for record in facts.provenance],
    ]  # fmt: skip
    if view.takes.records or facts.resumed:  # so that the hashes of version 1 hold
        described += [sorted(view.takes.labels.items()), facts.resumed]
    digest = hashlib.sha256(json.dumps(described, sort_keys=True).encode())
    for runs in (view.retained, view.protected):
        digest.update(runs.edges.tobytes())
    needed, placement = view.kept.with_predecessors(), view.placement
    for rows in (needed & Runs.span(0, view.first)).blocks(1 << 20):
        # The same flags whether or not a row has moved to the rare region yet.
        digest.update(
            reflagged(view.read("checksum", rows), view.read("flags", rows), view.flags(rows)).data
        )
    sums = placement.ring["checksum"]
    for number, low, high in sums.pieces(view.first, view.end):
        digest.update(sums.chunks[number][low:high].data)
    return digest.hexdigest()


def create_snapshot(root: Path, name: str) -> dict[str, Any]:
    """Freeze what is on disk now. Any process may do this, also beside a live writer."""
    target = root / SNAPSHOTS / check_name("snapshot", name)
    log = Log(root)
    with files.explaining_full_disk(target), _exclusively(root / SNAPSHOTS):
        if target.exists():
            raise AlreadyExistsError(f"snapshot {name!r} already exists in {root}")
        partial = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            description = _write(log, partial, name)
            partial.rename(target)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            log.close()
        files.sync(target.parent)
        files.sync(root)
    return description


def delete_snapshot(root: Path, name: str) -> None:
    path = snapshot_path(root, name)
    with _exclusively(path.parent):
        # Renamed first, so that a crash never leaves half a snapshot under its name.
        shutil.rmtree(path.rename(path.with_name(f".{uuid.uuid4().hex}.partial")))


def compare(old: View, new: View) -> dict[str, int]:
    """Count the transitions that two versions of one buffer share, and those that differ."""
    common = sum(map(len, new.transitions(old.kept & new.kept)))
    return {"common": common, "removed": old.size - common, "added": new.size - common}


@contextmanager
def _exclusively(directory: Path) -> Iterator[None]:
    """Work on the snapshots alone, after clearing what interrupted attempts left."""
    metadata.make_group(directory)
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for leftover in directory.glob(".*.partial"):
            shutil.rmtree(leftover)
        files.sync(directory / metadata.NAME)
        yield
    finally:
        os.close(descriptor)


def _write(log: Log, directory: Path, name: str) -> dict[str, Any]:
    view, manifest = log.view(), log.as_manifest()
    # Recovery must never roll back, and then overwrite, a chunk that a snapshot shares.
    ends = zip(Ends.of(log.manifest), Ends.of(manifest), strict=True)
    for table, (old, end) in zip(log.tables.appended, ends, strict=True):
        for column in table.columns.values():
            for number in column.mapped.numbers(old, end):
                with suppress(FileNotFoundError):  # evicted already, so committed
                    column.sync(number * column.chunk_rows, number * column.chunk_rows + 1)
    directory.mkdir()
    copies = Tables.at(directory, manifest)
    for table, copy, span in (
        (log.tables.ring, copies.ring, Span(manifest.stored_from, view.end)),
        (log.tables.rare, copies.rare, manifest.rare),
        (log.tables.journal, copies.journal, Span(0, manifest.journal_end)),
        (log.tables.ring_frames, copies.ring_frames, manifest.ring_frames),
        (log.tables.rare_frames, copies.rare_frames, manifest.rare_frames),
    ):
        copy.create(span.end)
        for column_name, column in table.columns.items():
            _share(column, copy.columns[column_name], span)
    write_labels(directory, view.takes.records)
    copies.incidents.create(len(view.incidents.closed))
    incidents = append_incidents(copies.incidents, Span(), view.incidents.closed)
    copies.incidents.close()
    description = {
        "name": name,
        "created": datetime.now(UTC).isoformat(),
        "transitions": view.size,
        "hash": content_hash(view),
    }
    files.sync_tree(directory)
    frozen = replace(manifest, incidents=incidents, snapshot=description)
    frozen.write(directory, SPARE_ROOT)
    frozen.write(directory)
    return description


def _share(column: Column, copy: Column, span: Span) -> None:
    for number, _, high in column.mapped.pieces(*span):
        if high == column.chunk_rows and number not in column.in_memory:
            # Copied instead if it was just evicted, or the file system has no hard links.
            with suppress(OSError):
                os.link(column.chunk_path(number), copy.chunk_path(number))
                continue
        with open(copy.chunk_path(number), "wb") as file:
            file.write(column.mapped.chunks[number][:high].data)
            file.truncate(column.chunk_bytes)
