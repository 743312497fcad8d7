"""Decide which intact rows make up the new buffer, and close the holes in its ring.

Rows before the ring keep their numbers, so incidents still count for as little as they did.
"""

from dataclasses import dataclass

import numpy as np

from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.format.schema import FIRST, stopped
from replay_buffer_ros.store.retention.incidents import INCIDENT
from replay_buffer_ros.store.retention.reservoir import random_keys


@dataclass(frozen=True)
class Saved:
    """The same rows as they were found, and as they will be written."""

    old: Array
    new: Array
    in_rare: int  # so many come before the ring
    is_transition: Array

    @property
    def ring_first(self) -> int:
        return int(self.new["row"][self.in_rare])

    @property
    def end(self) -> int:
        return int(self.new["row"][-1]) + 1

    def place(self, row: int) -> int:
        """The new number of the first row from an old one on."""
        at = int(self.old["row"].searchsorted(row))
        return row if row <= self.ring_first else self.ring_first + at - self.in_rare

    def transitions_before(self, row: int) -> int:
        """Exact at a saved row or just after one. Every row but an episode's first is one."""
        at = int(self.new["row"].searchsorted(row))
        if at < len(self.new) and self.new["row"][at] == row:
            return int(row - self.new["episode"][at] - (self.new["step"][at] > 0))
        return int(row - self.new["episode"][at - 1] - 1) if at else 0


def protection(found: Array, listed: Array, raised: Array) -> tuple[Array, Array]:
    """For each row, the events of its incident, and a number that the incident's rows share."""
    events, incident = np.zeros(len(found), np.int64), np.zeros(len(found), np.int64)
    rows = found["row"]
    for number, (first, end, episode, bits) in enumerate([*listed.tolist(), *raised.tolist()], 1):
        part = slice(*rows.searchsorted((first, end)))
        mine = found["episode"][part] == episode
        held = incident[part][mine]
        if held.all() and not bits & ~np.bitwise_or.reduce(events[part][mine]):
            continue
        incident[part][mine & (incident[part] == 0)] = (
            held.max(initial=0) or number
        )  # it extends that one
        events[part][mine] |= bits
    return events, incident


def select(found: Array, manifest: Manifest, is_protected: Array) -> tuple[Saved, Array] | None:
    """Return the rows to save, and which of `found` they are; or None if there is no transition."""
    rows, is_reservoir = found["row"], manifest.settings.retention == "reservoir"
    is_transition = (np.diff(rows, prepend=-2) == 1) & (found["step"] > 0)
    if is_reservoir:
        keys = random_keys(manifest.settings.seed, rows)
        retained = (keys <= np.uint64(manifest.reservoir_threshold)) & (found["step"] > 0)
        # A reader would take such a row for a member, even if it is only the next one's start.
        while (unusable := np.roll(retained & ~is_transition, 1) & is_transition).any():
            is_transition &= ~unusable
    else:
        ring = rows[found["in_ring"] & (rows >= manifest.ring.first)]
        retained = rows > ring.min(initial=rows.max(initial=0))
    kept = is_transition & (retained | is_protected)
    if is_reservoir and is_transition.any():  # the newest row says how many were ever recorded
        kept[np.flatnonzero(is_transition)[-1]] = True
    if not kept.any():
        return None
    chosen = kept | np.roll(kept, -1)
    old, kept, retained = found[chosen], kept[chosen], retained[chosen]
    in_ring = np.flatnonzero(retained & kept & (not is_reservoir))
    in_rare = int(in_ring[0]) - 1 if len(in_ring) else len(old) - 1
    new = _renumbered(old, in_rare, kept)
    # In the rare region, a flag stands in for the next row.
    stops = np.roll((np.diff(rows, prepend=-2) == 1) & (found["step"] == 0), -1)
    new["flags"][:in_rare] = stopped(new["flags"], stops[chosen])[:in_rare]
    return Saved(old, new, in_rare, kept), chosen


def _renumbered(old: Array, in_rare: int, is_transition: Array) -> Array:
    """After a hole, the first intact row opens a new episode with its observation."""
    new = old.copy()
    ring, places = new[in_rare:], np.arange(len(old) - in_rare)
    opens = ~is_transition[in_rare:] & (places > 0)
    ring["row"] = ring["row"][0] + places
    ring["episode"] = ring["episode"][0] + np.cumsum(opens)
    ring["step"] = places - np.maximum.accumulate(np.where(opens, places, -ring["step"][0]))
    ring["flags"][opens], ring["events"][opens] = FIRST, 0
    return new


def incident_entries(saved: Saved, events: Array, incident: Array) -> Array:
    """One for each unbroken stretch of an incident's saved transitions."""
    incident = np.where(saved.is_transition, incident, 0)
    starts = np.flatnonzero(np.diff(incident, prepend=0))
    sizes = np.diff(starts, append=len(incident))
    entries = np.empty(len(starts), INCIDENT)
    entries["first"], entries["episode"] = saved.new["row"][starts], saved.new["episode"][starts]
    entries["end"] = entries["first"] + sizes
    entries["events"] = np.bitwise_or.reduceat(events, starts) if len(starts) else 0
    protected: Array = entries[incident[starts] != 0]
    return protected
