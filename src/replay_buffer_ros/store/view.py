"""One consistent version of a buffer. It stays readable whatever the writer does next."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.cores import on_all_cores
from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.store.format.camera import Bytes, Camera
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.journal import Facts
from replay_buffer_ros.store.format.manifest import Regions
from replay_buffer_ros.store.format.schema import (
    FIRST,
    FRAME_STARTS,
    TERMINATED,
    TRUNCATED,
    Schema,
    stopped,
)
from replay_buffer_ros.store.labels.takes import Takes
from replay_buffer_ros.store.retention.incidents import IncidentList
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.frames import mapped_bytes, read_frame
from replay_buffer_ros.store.tables.table import MappedTable
from replay_buffer_ros.store.unchecked import Unchecked


@dataclass(frozen=True, eq=False)
class Placement:
    """Where rows are: in `ring` from row `stored_from` on, and before that in `rare`."""

    ring: MappedTable
    rare: MappedTable
    ring_frames: MappedTable
    rare_frames: MappedTable
    regions: Regions

    @property
    def stored_from(self) -> int:
        return self.regions.stored_from

    def read(self, column: str, rows: Rows) -> Array:
        """Copy out a column's values at kept rows, as they are stored."""
        if (rows[1:] < rows[:-1]).any():  # in order, each chunk is visited once
            order = rows.argsort()
            values = self.read(column, rows[order])
            values[order] = values.copy()
            return values
        old = int(rows.searchsorted(self.stored_from))
        values = self.ring[column].take(rows[old:])
        if not old:
            return values
        return np.concatenate((self.rare[column].take(self._rare_positions(rows[:old])), values))

    def _rare_positions(self, rows: Rows) -> Rows:
        index = self.rare["row"]
        positions = np.full(len(rows), -1)
        for number, low, high in index.pieces(*self.regions.rare):
            stored = index.chunks[number][low:high]
            start, stop = rows.searchsorted((stored.item(0), stored.item(-1) + 1))
            if start < stop:
                at = np.minimum(stored.searchsorted(rows[start:stop]), len(stored) - 1)
                base = (number << index.shift) + low
                positions[start:stop] = np.where(stored[at] == rows[start:stop], base + at, -1)
        if (positions < 0).any():
            raise DamagedBufferError(f"row {rows[positions < 0][0]} is not in the rare region")
        return positions


@dataclass(slots=True, eq=False)
class View:
    """A transition is named by its row: the one that holds its action and next observation."""

    schema: Schema
    placement: Placement
    facts: Facts
    incidents: IncidentList
    reservoir: Runs | None
    first: int  # the ring is rows [first, end); `first` only holds an observation
    end: int
    recorded: int  # transitions ever
    in_ring: int
    growing: bool  # whether the last episode may still go on
    unchecked: Unchecked
    takes: Takes
    frames_end: int  # of the ring's frames, in bytes
    rewinds: int  # of a mirror: after one, a row's number may stand for another step

    @property
    def episodes(self) -> int:
        """Ever begun."""
        return self.end - self.recorded

    @property
    def stored_count(self) -> int:
        """Rows in both regions' arrays."""
        return self.end - self.placement.stored_from + self.placement.regions.rare.size

    @property
    def stored(self) -> Runs:
        """The rows that can be read: those that are needed, and all in the ring's arrays."""
        return self.kept.with_predecessors() | Runs.span(self.placement.stored_from, self.end)

    @property
    def protected(self) -> Runs:
        return self.incidents.runs & Runs.span(0, self.end)

    @property
    def retained(self) -> Runs:
        """What retention keeps. In a ring this includes the first rows of episodes."""
        return Runs.span(self.first + 1, self.end) if self.reservoir is None else self.reservoir

    @property
    def kept(self) -> Runs:
        return self.retained | self.protected

    @property
    def size(self) -> int:
        """Distinct transitions in all regions."""
        if self.reservoir is not None:
            return self.kept.size
        return self.in_ring + self.incidents.runs.rank(self.first + 1)

    def clips(self, runs: Runs) -> Runs:
        """Split kept `runs` into runs of transitions that each lie in one episode."""
        flags = self.placement.ring["flags"].read(self.first + 1, self.end)
        openings = self.first + 1 + np.flatnonzero(flags & FIRST)
        return runs - Runs.of(openings, openings + 1)

    def whole_episodes(self, runs: Runs) -> Runs:
        """The episodes that kept `runs` hold from their first step to their last."""
        clips = self.clips(runs)
        whole = self.read("step", clips.starts) == 1
        whole &= self.flags(clips.ends - 1) & (TERMINATED | TRUNCATED) != 0
        return Runs(clips.edges[whole.repeat(2)])

    def read(self, column: str, rows: Rows) -> Array:
        """Copy out a column's values at kept rows. Frames come decoded."""
        if (camera := self.schema.encoded.get(column)) is None:
            return self.placement.read(column, rows)
        pixels = np.empty((len(rows), *camera.shape), camera.dtype)
        found = zip(self.facts.ids(rows).tolist(), self.frames(column, rows), strict=True)
        decode_frames([StoredFrame(column, id_, camera, data) for id_, data in found], pixels)
        return pixels

    def read_stored(self, rows: Rows) -> dict[str, Array]:
        """Every column, as the rows' checksums cover it."""
        return {name: self.placement.read(name, rows) for name in self.schema.columns}

    def frames(self, column: str, rows: Rows) -> list[Bytes]:
        """A column's bytes at each of the kept rows. Encoded frames pass their hash."""
        if column not in self.schema.encoded and len(rows):
            return [
                each.data for each in self.read(column, rows).reshape(len(rows), -1).view(np.uint8)
            ]
        frames = self.frames_if_intact(column, rows) if len(rows) else []
        for at in (at for at, frame in enumerate(frames) if frame is None):
            raise DamagedBufferError(
                f"the frame of {column} with id {self.facts.ids(rows)[at]} in "
                f"{self.unchecked.root} fails its hash: the buffer is damaged, or was copied while "
                "it was recorded"
            )
        return list(filter(None, frames))

    def frames_if_intact(self, column: str, rows: Rows) -> list[Bytes | None]:
        placement = self.placement
        starts = placement.read(FRAME_STARTS, rows)[:, [*self.schema.encoded].index(column)]
        sources = mapped_bytes(placement.ring_frames), mapped_bytes(placement.rare_frames)
        places = (rows < placement.stored_from, starts, placement.read(column, rows))
        return [
            read_frame(sources[is_rare], start, *reference)
            for is_rare, start, reference in zip(*(each.tolist() for each in places), strict=True)
        ]

    def check(self, rows: Rows, before: int = 1, after: int = 1) -> None:
        """Call this before handing out transitions, with the rows around them that are read too."""
        if self.unchecked.rows:
            self.unchecked.check(self, rows - before, rows + after + 1)

    def transitions(self, runs: Runs, block: int = 1 << 20) -> Iterator[Rows]:
        """Yield, in order and at most `block` at a time, the transitions among kept `runs`."""
        for rows in runs.blocks(block):
            if len(found := rows[self.read("flags", rows) & FIRST == 0]):
                yield found

    def flags(self, rows: Rows) -> Array:
        """The stored flags, with TRUNCATED added where an episode simply stopped."""
        flags = self.read("flags", rows)
        # Rows in the rare region gained the flag when they were copied.
        followed = (rows >= self.placement.stored_from) & (rows + 1 < self.end)
        stops = (rows + 1 == self.end) & (not self.growing)
        stops[followed] = self.read("flags", rows[followed] + 1) & FIRST != 0
        flags[:] = stopped(flags, stops)
        return flags

    def provenance_counts(self) -> list[tuple[Mapping[str, Any], int]]:
        """Each provenance record's values, and how many transitions were recorded under it."""
        records = self.facts.provenance
        ends = [record.transitions for record in records[1:]] + [self.recorded]
        return [(r.values, end - r.transitions) for r, end in zip(records, ends, strict=False)]

    def events(self, rows: Rows) -> Array:
        """Event bits, including marks by hand."""
        return self.with_marks(self.read("events", rows), rows)

    def with_marks(self, events: Array, rows: Rows) -> Array:
        marked, bits = self.facts.marks.rows, self.facts.marks.bits
        if len(marked):
            at, stop = marked.searchsorted(rows), marked.searchsorted(rows, "right")
            while len(more := np.flatnonzero(at < stop)):  # a row may have several
                events[more] |= (1 << bits[at[more]]).astype(events.dtype)
                at += 1
        return events


class StoredFrame(NamedTuple):
    name: str
    id: int  # of the transition that led to it
    camera: Camera
    data: Bytes


def decode_frames(frames: Sequence[StoredFrame], outs: Sequence[Array] | Array) -> None:
    def decode(at: int) -> None:
        name, id_, camera, data = frames[at]
        try:
            camera.decode(data, outs[at])
        except ValueError as error:
            raise DamagedBufferError(
                f"the frame of {name} with id {id_} cannot be decoded: {error}"
            ) from None

    on_all_cores(decode, range(len(frames)))
