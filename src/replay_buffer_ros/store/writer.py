"""Append rows and journal records. A row is safe from a kill as soon as its call returns."""

import logging
import mmap
import struct
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import DiskFullError, InvalidInputError, ReplayBufferError
from replay_buffer_ros.store.committer import Committer
from replay_buffer_ros.store.format.checksum import checksums, row_checksum
from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.format.journal import session_bits
from replay_buffer_ros.store.format.layout import LABELS, SPARE_ROOT, TAIL, chunk_set_bytes
from replay_buffer_ros.store.format.manifest import FORMAT_VERSION
from replay_buffer_ros.store.format.schema import FIRST, FRAME_STARTS, MAX_EVENT_CLASSES
from replay_buffer_ros.store.format.tail import Ends
from replay_buffer_ros.store.lock import WriterLock
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.tables.frames import FrameAppender, reference
from replay_buffer_ros.store.tables.table import block_rows

_int64, _uint64, _uint32 = (struct.Struct(f"<{code}").pack for code in "qQI")
_reference = struct.Struct("<QQ").pack
_BYTE = [bytes([value]) for value in range(256)]
# Later rows then name a new provenance record, so a copy or a power loss that lacks one of these
# cannot have those rows either.
_ABOUT_EARLIER_ROWS = ("mark", "discard")
logger = logging.getLogger(__name__)


class Writer:
    """Changes nothing on disk until the first write, which begins a session."""

    def __init__(self, log: Log, lock: WriterLock, state_lock: threading.RLock) -> None:
        self.log = log
        self.provenance: Mapping[str, Any] = log.journal.facts.latest_provenance
        self.committer = Committer(log, state_lock)
        self.session_start: int | None = None
        self._lock = lock
        self._state_lock = state_lock
        self._settings = log.settings
        self._stored_provenance: object = None
        self._provenance_bytes = b""
        self._renews_provenance = False
        self._id_bits = 0
        # For each column: its open chunk, the size of a value, and the mask of a row's offset.
        self._open: list[tuple[mmap.mmap, int, int]] = []
        self._open_end = 0
        self._frames = FrameAppender(log.tables.ring_frames, log.frames_end)
        self._cameras = [at for at, n in enumerate(log.schema.values) if n in log.schema.encoded]

    def begin(self) -> None:
        """Start the session if need be. It is committed first, so its ids are never reused."""
        if not self._lock.held:
            raise InvalidInputError(f"{self.log.root} is closed, or belongs to a parent process")
        if (failure := self.committer.failure) is not None:
            raise ReplayBufferError(
                f"writing to {self.log.root} failed earlier ({failure!r}); stored steps are "
                "safe, so close the buffer and open it again"
            )
        if self.session_start is not None:
            return
        log, old_version = self.log, self.log.manifest.version
        if old_version < FORMAT_VERSION:  # the root document then makes the whole upgrade at once
            with files.explaining_full_disk(log.root):
                (log.root / LABELS).touch()
            files.sync(log.root / LABELS)
        with self._state_lock:
            log.discard_leftovers()
            self._append_record("session")
            log.apply(self._settings)
            self.committer.fit_budget()
        self.committer.checkpoint()
        (log.root / TAIL).unlink(missing_ok=True)
        if old_version < FORMAT_VERSION:
            logger.warning(
                "%s is upgraded from format %d to %d, which older releases cannot open",
                *(log.root, old_version, FORMAT_VERSION),
            )
        with suppress(DiskFullError):  # it is only for `repair`
            log.manifest.write(log.root, SPARE_ROOT)
        self._id_bits = session_bits(len(log.journal.facts.sessions) - 1)
        self.session_start = log.end
        self.committer.start()

    @property
    def is_active(self) -> bool:
        """Whether a session has begun, in this process, and is not closed."""
        return self.session_start is not None and self._lock.held

    def configure(self, settings: Settings) -> None:
        # Readers must meet new settings in a commit, before the rows that these govern.
        if settings != self._settings:
            if self.session_start is not None:
                raise InvalidInputError("settings can change only before a run's first write")
            self._settings = settings
            self.committer.drawing_on_reserve(self.begin)

    def record(self, kind: str, **content: Any) -> None:
        self.begin()
        with self._state_lock:
            self._append_record(kind, **content)
        if kind in _ABOUT_EARLIER_ROWS:
            self._stored_provenance, self._renews_provenance = None, True

    def _append_record(self, kind: str, **content: Any) -> None:
        log = self.log
        record = {"kind": kind, "at": log.end, "transitions": log.recorded, **content}
        position = log.journal.append(record)
        try:
            log.accept(record, position)
        except BaseException as error:
            self.committer.failure = error
            raise

    def event_bits(self, names: Iterable[str]) -> int:
        """Return the mask of event classes, registering those that are new."""
        wanted = [names] if isinstance(names, str) else list(names)
        known = self.log.journal.facts.events
        if new := [check_name("event", n) for n in dict.fromkeys(wanted) if n not in known]:
            check_count(
                "the number of event classes", len(known) + len(new), most=MAX_EVENT_CLASSES
            )
            for name in new:
                self.record("event", name=name)
        return sum({1 << self.log.journal.facts.events.index(name) for name in wanted})

    def _prepare(self, rows: int, frame_bytes: int) -> None:
        """Do all that can fail before any of the next `rows` is written."""
        self.begin()
        log, ring = self.log, self.log.tables.ring
        end = log.end + rows
        needed = log.tables.ring_frames.bytes_to_reserve(
            log.frames_end, log.frames_end + frame_bytes
        )
        if needed := needed + (end > self._open_end and ring.bytes_to_reserve(log.end, end)):
            self._keep_to_budget(rows, frame_bytes)
            # The last of the space must go to moving incidents, which frees more.
            spare = files.room(log.root, log.settings.min_free_bytes) - needed
            if spare < chunk_set_bytes(log.manifest, "rare"):
                with suppress(DiskFullError):
                    self.committer.tidy()
            files.require_room(log.root, needed, log.settings.min_free_bytes)
            self.committer.fill_reserve(files.room(log.root, log.settings.min_free_bytes) - needed)
        if self.provenance is not self._stored_provenance:
            facts = log.journal.facts
            old, new = facts.latest_provenance, self.provenance
            changes = {key: new.get(key) for key in {**old, **new} if old.get(key) != new.get(key)}
            if changes or not facts.provenance_count or self._renews_provenance:
                self.record("provenance", changes=changes)
            self._renews_provenance = False
            self._provenance_bytes = _uint32(log.journal.facts.provenance_count - 1)
            self._stored_provenance = self.provenance

    def _keep_to_budget(self, rows: int, frame_bytes: int) -> None:
        log = self.log
        if log.ring_limit is None:
            return
        # A fast writer waits for the deletions here, instead of overshooting.
        slack = chunk_set_bytes(log.manifest, "ring") // (2 * log.schema.row_bytes)
        if frame_bytes:  # their sizes vary, so the last limit says little
            with self._state_lock:
                self.committer.fit_budget()
            slack = 0
        if log.end + rows - log.stored_from > log.ring_limit + slack or self.committer.over_budget:
            self.committer.tidy()
        if self.committer.over_budget:
            raise DiskFullError(
                f"{log.view().protected.size:,} protected steps and a journal of "
                f"{log.journal.end:,} bytes fill max_bytes ({log.settings.max_bytes:,}) in "
                f"{log.root}; raise max_bytes or set rare.capacity"
            )

    def add(
        self,
        opening: tuple[list[bytes], int] | None,
        values: list[bytes],
        stamp_ns: int,
        events: int,
        flags: int,
    ) -> None:
        """Append a transition. `opening` has the values and stamp of a new episode's first row."""
        log = self.log
        rows, frame_bytes = 1 if opening is None else 2, 0
        for at in self._cameras:
            frame_bytes += len(values[at]) + (len(opening[0][at]) if opening else 0)
        if (
            frame_bytes
            or log.end + rows > self._open_end
            or self.provenance is not self._stored_provenance
            or self.committer.failure is not None
            or not self._lock.held
        ):
            self._prepare(rows, frame_bytes)
        with self._state_lock:
            if frame_bytes:
                log.tables.ring_frames.reserve(log.frames_end, log.frames_end + frame_bytes)
            if log.end + rows > self._open_end:
                log.tables.ring.reserve(log.end, log.end + rows)
                self._open_chunks(log.end)
            try:
                if opening is not None:
                    self._write_row(opening[0], log.episode + 1, 0, opening[1], 0, FIRST)
                self._write_row(values, log.episode, log.step + 1, stamp_ns, events, flags)
                log.growing = not flags
            except BaseException as error:
                # Such as Ctrl-C. Readers may have seen the row, so only recovery may judge it.
                self.committer.failure = error
                raise

    def _open_chunks(self, row: int) -> None:
        columns = self.log.tables.ring.columns.values()
        self._open = [
            (each.writable(row // each.chunk_rows), each.field.nbytes, each.chunk_rows - 1)
            for each in columns
        ]
        self._open_end = min((row | mask) + 1 for _, _, mask in self._open)

    def _write_row(
        self, values: list[bytes], episode: int, step: int, stamp_ns: int, events: int, flags: int
    ) -> None:
        row = self.log.end
        if row >= self._open_end:
            self._open_chunks(row)
        parts = [
            *values, _int64(episode), _uint32(step), _int64(stamp_ns), _uint32(events),
            self._provenance_bytes,
        ]  # fmt: skip
        for at in self._cameras:
            parts[at] = _reference(*reference(values[at]))
        checksum = row_checksum(b"".join(parts), row | self._id_bits, flags)
        parts += (_BYTE[flags], _uint64(checksum), _BYTE[True])
        if self._cameras:
            starts = self._frames.append([values[at] for at in self._cameras])
            parts.insert(-1, b"".join(map(_int64, starts)))
            self.log.frames_end = self._frames.end
        for (chunk, size, mask), part in zip(self._open, parts):  # noqa: B905 (hot path)
            start = (row & mask) * size
            chunk[start : start + size] = part
        self.log.advance(row, episode, step, events)

    def add_episode(
        self, values: Mapping[str, Array], frames: Sequence[Sequence[bytes]], last_flags: int
    ) -> None:
        """Append an episode's rows: the user's columns, `stamp_ns` and `events`.

        `frames` has those of each encoded camera, which is left out of `values`.
        """
        log, count = self.log, len(values["events"])
        self._prepare(count, frame_bytes := sum(len(each) for camera in frames for each in camera))
        flags = np.zeros(count, np.uint8)
        flags[0], flags[-1] = FIRST, last_flags
        given = {
            **values,
            "episode": np.full(count, log.episode + 1),
            "step": np.arange(count, dtype=np.uint32),
            "provenance": np.full(count, log.journal.facts.provenance_count - 1, np.uint32),
            "flags": flags,
            "checksum": np.empty(count, np.uint64),
            "valid": np.ones(count, bool),
            FRAME_STARTS: np.empty((count, len(frames)), np.int64),
            **{
                name: np.array([*map(reference, camera)], np.uint64)
                for name, camera in zip(log.schema.encoded, frames, strict=True)
            },
        }
        rows = {name: given[name] for name in log.schema.columns}
        ids = np.arange(log.end, log.end + count) | self._id_bits
        for start in range(0, count, size := block_rows(log.schema.column_bytes)):
            block = slice(start, start + size)
            part = {name: column[block] for name, column in rows.items()}
            rows["checksum"][block] = checksums(part, ids[block])
        with self._state_lock:
            log.tables.ring.reserve(log.end, log.end + count)
            log.tables.ring_frames.reserve(log.frames_end, log.frames_end + frame_bytes)
            try:
                for at, row in enumerate(zip(*frames, strict=True)):
                    rows[FRAME_STARTS][at] = self._frames.append(row)
                log.frames_end = self._frames.end
                log.tables.ring.write(log.end, rows)
                log.advance_many(rows["episode"], rows["step"], rows["events"])
                log.growing = False
            except BaseException as error:
                self.committer.failure = error
                raise

    def close(self) -> None:
        if not self._lock.held:
            return
        log, committer = self.log, self.committer
        try:
            committer.stop()
            if committer.failure is not None:
                log.sync(Ends(log.end, log.journal.end, log.frames_end))
            elif self.session_start is not None:
                with self._state_lock:
                    log.incidents.close(log.end)
                    log.apply(log.settings)
                committer.finish()
        except DiskFullError as error:
            logger.warning("%s; every stored step is safe, and the next open recovers it", error)
        finally:
            committer.stop()
            self._open, self._open_end = [], 0
            self._lock.release()
