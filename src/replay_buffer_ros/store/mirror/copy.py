"""The mirror's side: store pieces, so that the directory is a whole buffer at every instant."""

import logging
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError
from replay_buffer_ros.store import committer
from replay_buffer_ros.store.creation import check_vacant, create_buffer
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.journal import BYTES
from replay_buffer_ros.store.format.layout import SPARE_ROOT, TAIL, changed_settings, plan_buffer
from replay_buffer_ros.store.format.manifest import Manifest, Mirroring, Span, read_manifest
from replay_buffer_ros.store.format.schema import FIRST, FRAME_STARTS, Schema
from replay_buffer_ros.store.labels.file import append_label
from replay_buffer_ros.store.lock import WriterLock
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.mirror.checking import Content, Told, follow_on, opened
from replay_buffer_ros.store.mirror.piece import (
    Cursor,
    Header,
    Piece,
    incidents_hash,
    journal_hash,
    labels_hash,
    refusal,
    row_hash,
)
from replay_buffer_ros.store.mirror.rewinding import earlier_end, journal_end_before, rewind
from replay_buffer_ros.store.retention.appending import RareAppender
from replay_buffer_ros.store.retention.incidents import IncidentList, Incidents
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.snapshots import create_snapshot, snapshot_names
from replay_buffer_ros.store.tables.frames import FrameAppender

_LOST_TO_POWER = 1000  # rows; more than that, and someone has put an old copy in the source's place
logger = logging.getLogger(__name__)


class Mirror:
    """Not thread-safe. `capacity` lets it keep more ordinary steps than its source does."""

    def __init__(self, root: Path, capacity: int | None = None) -> None:
        self.root, self._capacity = root, capacity
        self._lock: WriterLock | None = None
        if not (root / metadata.NAME).exists():
            check_vacant(root)
            return
        manifest = read_manifest(root)
        if manifest.mirror is None or manifest.snapshot is not None:
            raise AlreadyExistsError(f"{root} holds a buffer that is not a mirror")
        self._capacity = capacity or manifest.mirror.capacity
        self._lock = WriterLock(root)
        try:
            self._load()
        except BaseException:
            self._lock.release()
            raise

    def _load(self) -> None:
        self._log = log = Log(self.root)
        log.check_on_opening()
        log.discard_leftovers()
        self._committer = committer.Committer(log, threading.RLock())
        self._committer.checkpoint()
        (self.root / TAIL).unlink(missing_ok=True)
        self._committed = time.monotonic()
        facts = log.journal.facts
        self._told = Told(facts.sessions, len(facts.events), facts.provenance_count, 0)
        self._journal_end = log.journal.end
        self._frames = FrameAppender(log.tables.ring_frames, log.frames_end)
        # While the rows of a gap are gathered, the mirror goes on showing what it had before.
        self._gap: RareAppender | None = None
        self._gap_from = 0
        self._proposed: int | None = None  # an earlier end, for the source to agree to

    @property
    def recorded(self) -> int:
        return self._log.recorded if self._lock else 0

    @property
    def missed(self) -> int:
        return self._mirroring.missed if self._lock else 0

    @property
    def newest_ns(self) -> int:
        has_rows = self._lock and self._log.end
        return self._log.tables.ring.mapped["stamp_ns"].item(self._log.end - 1) if has_rows else 0

    @property
    def _mirroring(self) -> Mirroring:
        return self._log.manifest.mirror or Mirroring()

    def cursor(self) -> str:
        if self._lock is None:
            return ""
        log, view, end, journal_end = self._log, self._log.view(), self._log.end, self._journal_end
        if self._proposed is not None:
            end, journal_end = self._proposed, journal_end_before(log, self._proposed)
        labels, closed = log.labels.records, view.incidents.closed
        return Cursor(
            log.manifest.buffer_id, end, row_hash(view, end), journal_end,
            journal_hash(log.tables.journal.mapped, journal_end), self._told.events, len(labels),
            labels_hash(labels), len(closed), incidents_hash(closed),
            self._gap_from if self._gap else None,
        ).to_text()  # fmt: skip

    def store(self, content: bytes) -> Header:
        """Take the answer to `cursor`. A wrong one raises DamagedBufferError and stores nothing."""
        header = (piece := Piece.parse(content)).header
        if self._lock is None:
            self._create(header)
            return replace(header, is_last=False)
        _check_source(self.root, self._log.manifest, header)
        if header.kind.startswith("other") or self._proposed is not None:
            self._go_back(header)
        else:
            settings = self._settings(header)
            checked = opened(piece, self._log.schema, self._told, self._log.incidents.now.closed)
            try:
                self._take(header, checked, settings)
            except OSError:
                self._reload()  # nothing half written is built on
                raise
            return header
        return replace(header, is_last=False)

    @staticmethod
    def check_held_by_another(root: Path, content: bytes) -> None:
        """Raise unless it mirrors the source that gave this answer to an empty cursor."""
        _check_source(root, read_manifest(root), Piece.parse(content).header)

    def _wanted(self, header: Header) -> dict[str, object]:
        own = {"max_bytes": None, "min_free_bytes": None}
        return header.settings | own | ({"capacity": self._capacity} if self._capacity else {})

    def _settings(self, header: Header) -> Settings:
        return changed_settings(self._log.manifest, self._wanted(header))

    def _create(self, header: Header) -> None:
        try:
            schema = Schema.parse(**header.schema or {})
            settings = Settings.parse(**self._wanted(header))  # type: ignore[arg-type]
        except (TypeError, KeyError) as error:
            raise refusal(repr(error)) from None
        manifest = replace(
            plan_buffer(schema, settings),
            buffer_id=header.buffer_id,
            mirror=Mirroring(self._capacity, snapshot=header.snapshot),
        )
        self._lock = create_buffer(self.root, manifest)
        manifest.write(self.root, SPARE_ROOT)
        self._load()

    def _reload(self) -> None:
        self._log.close()
        self._load()

    def _go_back(self, header: Header) -> None:
        """Propose ever earlier ends, and cut the log at the first that the source has too."""
        if self._gap:
            self._reload()
        log, end = self._log, self._log.end if self._proposed is None else self._proposed
        if header.kind == "other rows":
            back = max(2 * (log.end - end), 1) if self._proposed is not None else 0
            # The incidents that the source has not evicted after all may be gone from here.
            is_lacking = sum(log.incidents.now.evicted.values()) > sum(n for _, n in header.evicted)
            self._proposed = (
                0 if is_lacking else earlier_end(log, min(log.end - back, header.source_end))
            )
            return
        self._committer.finish()
        labels = 0 if header.kind == "other labels" else len(log.labels.records)
        if log.end - end > _LOST_TO_POWER or labels < len(log.labels.records):
            self._keep_a_snapshot("rollback")
        end = earlier_end(log, end)
        logger.warning("%s follows its source back by %s rows", self.root, f"{log.end - end:,}")
        rewind(log, end, labels)
        self._reload()

    def _keep_a_snapshot(self, before: str) -> None:
        name = f"before-{before}-{self._log.end}"
        if name not in snapshot_names(self.root):
            create_snapshot(self.root, name)
            logger.warning("%s keeps what it had in the snapshot %s", self.root, name)

    def _take(self, header: Header, content: Content, settings: Settings) -> None:
        log, rows = self._log, content.rows
        is_jump = header.kind == "ring" and (
            bool(self._gap) or bool(len(rows) and rows[0] > log.end)
        )
        self._check_place(header, content, is_jump)
        size = len(content.journal) + len(rows) * log.schema.column_bytes
        size += sum(len(frame) for each in content.frames for frame in each)
        files.require_room(self.root, size, settings.min_free_bytes)
        for label in content.labels:
            append_label(self.root, label)
        log.follow_labels()
        if (header.kind == "gap" or is_jump) and self._gap is None:
            self._begin_gap(content.incidents)
        elif self._gap is None and (settings, self._capacity) != (
            log.settings,
            self._mirroring.capacity,
        ):
            log.manifest = replace(
                log.manifest, mirror=self._mirroring._replace(capacity=self._capacity)
            )
            log.apply(settings)
            log.incidents.replaces_stored = True
            self._committer.checkpoint()
        if is_jump:
            self._jump(header, content, settings)
            return
        self._write_journal(content)
        if self._gap is None:
            self._write_ring(content, self._frames)
            self._follow(header, content.incidents)
        elif len(rows):
            self._gap.append(rows, content.values, content.frames)
            self._gap_from = int(rows[-1]) + 1

    def _check_place(self, header: Header, content: Content, is_jump: bool) -> None:
        log, rows, values = self._log, content.rows, content.values
        least = self._gap_from if self._gap else log.end - (header.kind == "gap")
        end = int(rows[-1]) + 1 if len(rows) and header.kind == "ring" else log.end
        fits = (rows[:1] >= least).all() and (content.incidents.all["first"] < end).all()
        if header.kind == "ring":
            fits &= content.told.at <= end and not (values["flags"][-1:] & FIRST).any()
            fits &= (content.incidents.closed["end"] <= end).all() and bool(
                len(rows) or not is_jump
            )
        if header.kind == "ring" and not is_jump:
            newest = (
                (log.end - 1, rows),
                (log.episode, values["episode"]),
                (log.step or 1, values["step"]),
            )
            fits &= follow_on(
                *(np.append(ours, theirs[:1].astype(np.int64)) for ours, theirs in newest)
            )
        if not fits:
            raise refusal("it does not follow on from the mirror's rows")
        if not (self._gap or _same(content.incidents, log.incidents.now)):
            self._check_held(content.incidents, log.rare_span, log.stored_from)

    def _check_held(self, incidents: IncidentList, rare: Span, before: int) -> None:
        needed = incidents.runs.with_predecessors() & Runs.span(0, before)
        if needed - Runs.of_rows(self._log.tables.rare.mapped["row"].read(*rare)):
            raise refusal("it protects rows that the mirror does not have")

    def _write_journal(self, content: Content) -> None:
        journal, start = self._log.tables.journal, self._journal_end
        journal.reserve(start, start + len(content.journal))
        journal.columns[BYTES].write(start, np.frombuffer(content.journal, np.uint8))
        self._journal_end, self._told = start + len(content.journal), content.told

    def _write_ring(self, content: Content, frames: FrameAppender) -> None:
        if len(rows := content.rows):
            self._log.tables.ring.reserve(int(rows[0]), int(rows[-1]) + 1)
            starts = np.array([*map(frames.append, content.frames)])
            self._log.tables.ring.write(int(rows[0]), content.values | {FRAME_STARTS: starts})

    def _follow(self, header: Header, incidents: IncidentList) -> None:
        """Mostly the rows lead to the source's incidents by themselves, as for any reader."""
        log = self._log
        log.follow()
        first = derived = log.view().first
        if header.is_last and not self._capacity:
            first = max(first, min(header.source_first, log.end - 1))
        if first != derived or not _same(incidents, log.incidents.now):
            theirs = Incidents(
                log.settings,
                incidents.closed,
                incidents.open,
                incidents.reach,
                self._named(incidents),
            )
            theirs.replaces_stored = True
            log.adopt(theirs, first)
            self._committer.checkpoint()
        if header.is_last and not header.is_growing and self._mirroring.closed_at != log.end:
            log.manifest = replace(log.manifest, mirror=self._mirroring._replace(closed_at=log.end))
            self._committer.checkpoint()
        if time.monotonic() - self._committed > committer.PERIOD_S:
            self._committed = time.monotonic()
            self._committer.commit()
            self._committer.tidy_if_worth_it()

    def _named(self, incidents: IncidentList) -> dict[int, int]:
        """The source may have evicted incidents of a class that the mirror has not come to."""
        return {mask: n for mask, n in incidents.evicted.items() if not mask >> self._told.events}

    def _begin_gap(self, incidents: IncidentList) -> None:
        log = self._log
        self._committer.checkpoint()
        if self._capacity and log.end and log.reservoir is None:  # nobody else has its oldest steps
            self._keep_a_snapshot("gap")
        view, self._gap = log.view(), RareAppender(log.tables, log.regions)
        kept = (incidents.runs | (view.reservoir or Runs())).with_predecessors()
        self._gap_from = max(log.end - 1, 0)
        self._gap.copy(view, kept & Runs.span(log.stored_from, self._gap_from))

    def _jump(self, header: Header, content: Content, settings: Settings) -> None:
        """Start the ring again after a gap. One root document takes in all that was gathered."""
        log, old, tables, gap = self._log, self._log.manifest, self._log.tables, self._gap
        assert gap is not None
        ring, rare = (
            Span(int(content.rows[0]), int(content.rows[-1]) + 1),
            Span(old.rare.first, gap.end),
        )
        incidents = content.incidents
        self._check_held(incidents, rare, ring.first)
        self._write_journal(content)
        frames = FrameAppender(tables.ring_frames, log.frames_end)
        self._write_ring(content, frames)
        gap.sync()
        unused = Span(old.incidents.end, old.incidents.end)
        missed = self._missed(content, Span(old.rare.end, gap.end))
        new = replace(
            old, settings=settings, ring=ring, stored_from=ring.first, rare=rare,
            incidents=committer.append_incidents(tables.incidents, unused, incidents.closed),
            open_incident=incidents.open, open_reach=incidents.reach,
            evicted_incidents=self._named(incidents), journal_end=self._journal_end,
            reservoir_threshold=min(old.reservoir_threshold, header.threshold),
            ring_frames=Span(log.frames_end, frames.end),
            rare_frames=Span(old.rare_frames.first, gap.frames.end),
            mirror=self._mirroring._replace(capacity=self._capacity, missed=self.missed + missed),
        )  # fmt: skip
        tables.journal.sync(old.journal_end, new.journal_end)
        tables.ring_frames.sync(*new.ring_frames)
        tables.ring.sync(*ring)
        for (
            column
        ) in tables.ring.columns.values():  # its first chunk is new, wherever the ring begins
            files.sync(column.directory)
        tables.extend_shapes(old, new)
        new.write(self.root)
        if old.ring.end:
            logger.warning(
                "%s missed %s steps, which its source had evicted", self.root, f"{missed:,}"
            )
        self._reload()

    def _missed(self, content: Content, gathered: Span) -> int:
        log, rare = self._log, self._log.tables.rare.mapped
        rows = np.append(rare["row"].read(*gathered), content.rows)
        steps = np.append(rare["step"].read(*gathered), content.values["step"])
        got = ((np.diff(rows) == 1) & (steps[1:] > 0) & (rows[1:] >= log.end)).sum()
        return int(rows[-1] - content.values["episode"][-1] - log.recorded - got)

    def close(self) -> None:
        if self._lock is not None and self._lock.held:
            try:
                if self._gap is None:
                    self._committer.finish()
            finally:
                self._log.close()
                self._lock.release()


def _check_source(root: Path, manifest: Manifest, header: Header) -> None:
    snapshot = (manifest.mirror or Mirroring()).snapshot
    if (header.buffer_id, header.snapshot) != (manifest.buffer_id, snapshot):
        raise InvalidInputError(f"{root} is the mirror of another buffer or snapshot")


def _same(theirs: IncidentList, ours: IncidentList) -> bool:
    is_open_same = theirs.open == ours.open and theirs.evicted == ours.evicted
    return is_open_same and np.array_equal(theirs.closed, ours.closed)
