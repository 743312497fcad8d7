"""The state of a buffer in memory: the last commit, plus the intact rows written since."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.journal import BYTES, Journal, Record
from replay_buffer_ros.store.format.layout import INCIDENT_COLUMNS, Tables, incident_columns
from replay_buffer_ros.store.format.manifest import (
    FORMAT_VERSION,
    Manifest,
    Regions,
    Span,
    read_manifest,
)
from replay_buffer_ros.store.format.schema import FIRST, FRAME_STARTS
from replay_buffer_ros.store.format.tail import Ends, overlay_tail
from replay_buffer_ros.store.labels.file import LabelReader
from replay_buffer_ros.store.labels.takes import Takes
from replay_buffer_ros.store.lock import has_writer
from replay_buffer_ros.store.retention.incidents import INCIDENT, Incidents
from replay_buffer_ros.store.retention.reservoir import Reservoir
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.tables.frames import frame_lengths, have_frames, mapped_bytes
from replay_buffer_ros.store.tables.table import block_rows
from replay_buffer_ros.store.unchecked import Unchecked
from replay_buffer_ros.store.view import Placement, View


class Log:
    """Not thread-safe: its owner holds a lock."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._manifest_path = bytes(root / metadata.NAME)
        self.manifest = read_manifest(root)
        self.schema = self.manifest.schema
        self.tables = Tables.at(root, self.manifest)
        self.journal = Journal(self.tables.journal)
        self.labels = LabelReader(root)
        self._takes = Takes((), self.journal.facts)
        self.growing = False
        self._unchecked: Unchecked | None = None
        self._view: View | None = None
        self._placement: Placement | None = None
        self.reload()

    def _commit_signature(self) -> tuple[int, int, int]:
        status = os.stat(self._manifest_path)
        return status.st_ino, status.st_mtime_ns, status.st_size

    def has_new_commit(self) -> bool:
        return self._commit_signature() != self._signature

    def reload(self) -> None:
        while True:
            self._signature = self._commit_signature()
            try:
                self._load(read_manifest(self.root))
                break
            except DamagedBufferError:
                # A live writer may have deleted chunks after a newer commit.
                if not self.has_new_commit():
                    self._signature = (0, 0, 0)
                    raise
        if self.manifest.snapshot is None:
            self.follow()

    def _load(self, manifest: Manifest) -> None:
        if manifest.buffer_id != self.manifest.buffer_id:
            raise DamagedBufferError(f"{self.root} was replaced by another buffer; open it again")
        if manifest.rewinds != self.manifest.rewinds:
            self.close()
            self.journal, self.labels = Journal(self.tables.journal), LabelReader(self.root)
            self._unchecked = None
        # A new writer replaces the files of chunks that held nothing committed.
        self.tables.ring.unmap_from(self.manifest.ring.end)
        self.tables.journal.unmap_from(self.manifest.journal_end)
        self.tables.ring_frames.unmap_from(self.manifest.ring_frames.end)
        self.manifest = manifest
        if manifest.snapshot is None:
            overlay_tail(self.root, self.tables, manifest)
        # What a live writer commits is what it wrote. Any other commit may have been copied in.
        if self._unchecked is None or not has_writer(self.root):
            self._unchecked = Unchecked(self.root, manifest.ring.end)
        self.settings = manifest.settings
        self.first, self.end = manifest.ring
        self.ring_limit = manifest.ring_limit
        self.frames_end = manifest.ring_frames.end
        self.place(manifest.regions)
        self.journal.read_committed(manifest.journal_end)
        self.labels.follow()
        if manifest.version > 1:
            self.labels.require()
        self._update_takes()
        self.incidents = Incidents(
            self.settings,
            self._read_incidents(),
            manifest.open_incident,
            manifest.open_reach,
            manifest.evicted_incidents,
        )
        self._check_parts_agree()
        self.episode, self.step, self.events = -1, 0, 0
        self._note_last_row()
        self.reservoir = self._read_reservoir() if self.settings.retention == "reservoir" else None

    def follow_labels(self) -> None:
        if self.labels.follow():
            self._update_takes()

    def _update_takes(self) -> None:
        if not self._takes.is_current(self.labels.records, self.journal.facts):
            self._takes, self._view = Takes(self.labels.records, self.journal.facts), None

    def _check_parts_agree(self) -> None:
        incidents, rare = self.incidents.now, self.rare_span
        masks = [int(incidents.all["events"].max(initial=0)), *incidents.evicted]
        if max(masks + [1 << bit for bit in incidents.reach]) >> len(self.journal.facts.events):
            raise DamagedBufferError(f"an incident in {self.root} has an event with no name")
        if rare.size and self.tables.rare.mapped["row"].item(rare.end - 1) >= self.stored_from:
            raise DamagedBufferError(f"the rare region of {self.root} overlaps the ring")

    def check_on_opening(self) -> None:
        """Do the checks that are quick. The other rows are checked when they are used."""
        index = self.tables.rare.mapped["row"].read(*self.rare_span)
        if (index[1:] <= index[:-1]).any():  # rows are found by a binary search
            raise DamagedBufferError(f"the rows of {self.tables.rare.root} are out of order")
        view = self.view()
        view.unchecked.check_newest(view)

    def _note_last_row(self) -> None:
        if self.end:
            self.episode, self.step, self.events = (
                self.tables.ring.mapped[name].item(self.end - 1)
                for name in ("episode", "step", "events")
            )

    def _read_incidents(self) -> Array:
        span, table = self.manifest.incidents, self.tables.incidents
        table.map_only(*span)
        stored = table.read(*span)
        entries = np.empty(span.size, INCIDENT)
        for name in INCIDENT_COLUMNS:
            entries[name] = stored[name]
        if (incident_columns(entries, np.arange(*span))["checksum"] != stored["checksum"]).any():
            raise DamagedBufferError(f"{table.root} fails its checksums")
        return entries

    def _read_reservoir(self) -> Reservoir:
        reservoir = Reservoir(self.settings.seed, self.manifest.reservoir_threshold)
        rare = self.tables.rare.mapped
        is_transition = rare["flags"].read(*self.rare_span) & FIRST == 0
        reservoir.offer(rare["row"].read(*self.rare_span)[is_transition], self.settings.capacity)
        reservoir.seen_end = self.stored_from
        return reservoir

    def place(self, regions: Regions) -> None:
        """Adopt a committed boundary between the regions, and let go of chunks outside them."""
        self.regions, self.stored_from, self.rare_span = regions, regions.stored_from, regions.rare
        self.tables.ring.map_only(regions.stored_from, self.end)
        self.tables.rare.map_only(*regions.rare)
        self.tables.ring_frames.map_only(regions.frames_from, self.frames_end)
        self.tables.rare_frames.map_only(*regions.rare_frames)
        self._placement = self._view = None

    def apply(self, settings: Settings) -> None:
        self.view()  # what the old capacity evicted stays evicted
        self.settings = settings
        self.incidents.apply(settings)
        self._view = None

    def follow(self) -> None:
        """Take in the rows and records past `end`, as far as they are intact."""
        # Rows are counted first, so every record written before one of them is seen below.
        limit = self._written_end()
        if self.journal.has_unread():
            for record, position in self.journal.unread():
                self._take_rows(min(record["at"], limit))
                if self.end < record["at"]:
                    return
                self.accept(record, position)
        if limit > self.end:
            self._take_rows(limit)

    def _written_end(self) -> int:
        column, end = self.tables.ring.columns["valid"], self.end
        while column.is_set(end):
            rest = column.mapped.read(end, (end | (column.chunk_rows - 1)) + 1)
            unwritten = int(rest.argmin())
            if not rest[unwritten]:
                return end + unwritten
            end += len(rest)
        return end

    def _take_rows(self, limit: int) -> None:
        ring, facts = self.tables.ring, self.journal.facts
        while self.end < limit:
            wanted = min(limit, self.end + 1 + block_rows(self.schema.row_bytes))
            stop = ring.reachable_end(self.end, wanted)
            values = ring.read(self.end, stop)
            intact = checksums(values, facts.ids(np.arange(self.end, stop))) == values["checksum"]
            # A power loss can keep a row and lose the record that it points at.
            intact &= values["provenance"] == facts.provenance_count - 1
            intact &= values["events"].astype(np.int64) >> len(facts.events) == 0
            count = len(intact) if intact.all() else int(intact.argmin())
            if count and self.schema.encoded:
                count, frames_ends = self._with_frames({k: v[:count] for k, v in values.items()})
            if count and values["flags"][count - 1] & FIRST:
                count -= 1  # an episode exists only from its first transition on
            if not count:
                return
            if self.schema.encoded:
                self.frames_end = max(self.frames_end, int(frames_ends[:count].max()))
            self.advance_many(*(values[name][:count] for name in ("episode", "step", "events")))

    def _with_frames(self, rows: dict[str, Array]) -> tuple[int, Array]:
        """Count the leading rows whose frames are intact, and say where each row's frames end."""
        table, lengths = self.tables.ring_frames, frame_lengths(self.schema, rows)
        table.reachable_end(self.frames_end, self.frames_end + int(lengths.sum()))
        intact = have_frames(self.schema, rows, mapped_bytes(table.mapped))
        return int(np.append(intact, False).argmin()), (rows[FRAME_STARTS] + lengths).max(1)

    def accept(self, record: Record, position: int) -> None:
        """Act on a journal record that is next in order."""
        self.journal.accept(record, position)
        if record["kind"] == "session":
            self.incidents.close(self.end)
        elif record["kind"] == "mark":
            if record["bit"] >= len(self.journal.facts.events):
                raise DamagedBufferError(f"a mark in {self.root} has an event with no name")
            self.incidents.trigger(self.end - 1, self.step, self.episode, 1 << record["bit"])
        self._update_takes()
        self._view = None

    def advance(self, row: int, episode: int, step: int, events: int) -> None:
        """Act on a written row. Skipped rows must not start an episode or raise an event."""
        if step == 0 or row >= self.incidents.closes_at:
            self.incidents.close(row)
        if events and (rising := self._rising(events)):
            self.incidents.trigger(row, step, episode, rising)
        self.end, self.episode, self.step, self.events = row + 1, episode, step, events
        self._view = None

    def advance_many(self, episodes: Array, steps: Array, events: Array) -> None:
        first = self.end
        matters = (steps == 0) | (events != np.concatenate(([self.events], events[:-1])))
        matters |= events & self._bits(self.settings.rare.whole) != 0
        matters[-1] = True
        at = np.flatnonzero(matters)
        columns = (first + at, episodes[at], steps[at], events[at])
        for row in zip(*(column.tolist() for column in columns), strict=True):
            self.advance(*row)

    def _rising(self, events: int) -> int:
        rare = self.settings.rare
        events &= ~self.events | self._bits(rare.whole)
        return events if rare.events is None else events & self._bits(rare.events)

    def _bits(self, names: tuple[str, ...]) -> int:
        return sum(1 << bit for bit, name in enumerate(self.journal.facts.events) if name in names)

    @property
    def recorded(self) -> int:
        """Transitions ever: every row but each episode's first."""
        return self.end - self.episode - 1

    def set_growing(self, growing: bool) -> None:
        if growing != self.growing:
            self.growing, self._view = growing, None

    def view(self) -> View:
        if self._view is not None:
            return self._view
        assert self._unchecked is not None
        placement, tables = self._placement, self.tables
        ring, frames = tables.ring.mapped, tables.ring_frames.mapped
        if placement is None or placement.ring is not ring or placement.ring_frames is not frames:
            placement = Placement(
                ring, tables.rare.mapped, frames, tables.rare_frames.mapped, self.regions
            )
            self._placement = placement
        reservoir, mirror = self.reservoir, self.manifest.mirror
        if reservoir is not None:
            reservoir.offer(self._transitions_from(reservoir.seen_end), self.settings.capacity)
            reservoir.seen_end = self.end
        self._view = View(
            self.schema,
            placement,
            self.journal.facts,
            self.incidents.now,
            None if reservoir is None else reservoir.runs,
            *self._trim_ring(self.settings.capacity if reservoir is None else 0),
            self.growing and not (mirror and mirror.closed_at == self.end),
            self._unchecked,
            self._takes,
            self.frames_end,
            self.manifest.rewinds,
        )
        return self._view

    def _transitions_from(self, row: int) -> Rows:
        flags = self.tables.ring.mapped["flags"].read(row, self.end)
        return row + np.flatnonzero(flags & FIRST == 0)

    def _trim_ring(self, capacity: int) -> tuple[int, int, int, int]:
        """Move `first` so that at most `capacity` transitions follow it."""
        if not self.end:
            return 0, 0, 0, 0
        episode_at, recorded = self.tables.ring.mapped["episode"].item, self.recorded
        first = max(self.first, self.end - (self.ring_limit or self.end))
        # Up to and including a row there are `row - episode` transitions.
        while (excess := recorded - (first - episode_at(first)) - capacity) > 0:
            first += excess
            if first >= self.end:
                raise DamagedBufferError(f"the episode numbers in {self.root} are damaged")
        self.first = first
        return first, self.end, recorded, capacity + excess

    def discard_leftovers(self) -> None:
        """For a writer that begins: make the files hold this state, and nothing after it."""
        tables = self.tables
        spans = (
            (self.stored_from, self.end), self.rare_span, self.manifest.incidents,
            (0, self.journal.end), (self.regions.frames_from, self.frames_end),
            self.regions.rare_frames,
        )  # fmt: skip
        for table, span in zip(tables, spans, strict=True):
            table.write_overlays()
            table.map_only(*span)
            table.delete_outside(*span)
        tables.ring.columns["valid"].clear_from(self.end)
        tables.journal.columns[BYTES].clear_from(self.journal.end)
        files.sync(tables.journal.root)
        for partial in (*self.root.glob(".*.partial"), *tables.journal.root.glob(".*.partial")):
            partial.unlink()

    def adopt(self, incidents: Incidents, first: int) -> None:
        """For a mirror, whose source knows better what is protected and where the ring begins."""
        self.incidents, self.first, self._view = incidents, first, None

    def sync(self, ends: Ends) -> None:
        """Make what lies past the checkpoint durable in its own files."""
        for table, old, end in zip(self.tables.appended, Ends.of(self.manifest), ends, strict=True):
            table.sync(old, end)

    def as_manifest(self) -> Manifest:
        """Describe the present state. The caller places the incident table."""
        view = self.view()
        return replace(
            self.manifest,
            settings=self.settings,
            ring=Span(view.first, view.end),
            open_incident=view.incidents.open,
            open_reach=view.incidents.reach,
            evicted_incidents=view.incidents.evicted,
            journal_end=self.journal.end,
            reservoir_threshold=(
                self.reservoir.threshold if self.reservoir else self.manifest.reservoir_threshold
            ),
            ring_limit=self.ring_limit,
            ring_frames=Span(self.regions.frames_from, self.frames_end),
            version=FORMAT_VERSION,
        )

    def close(self) -> None:
        for table in self.tables:
            table.close()
        self.labels.close()
        self._view = self._placement = None
