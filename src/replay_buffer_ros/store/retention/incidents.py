"""Which rows are protected. A pure function of the log, so readers repeat the writer's result."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.retention.reservoir import random_keys
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.runs import FOREVER, Runs

INCIDENT = np.dtype([("first", "i8"), ("end", "i8"), ("episode", "i8"), ("events", "i8")])


class Incident(NamedTuple):
    """Transitions in rows [first, end), and the bits of the event classes that rose there."""

    first: int
    end: int
    episode: int
    events: int


def bits_of(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


@dataclass(frozen=True, eq=False)
class IncidentList:
    """The incidents at one moment, in row order. The open one may end past the log."""

    closed: Array
    open: Incident | None
    reach: dict[int, int]  # each class of the open one -> where its latest window ends
    evicted: dict[int, int]  # event bits -> incidents that left for the rare capacity

    @cached_property
    def all(self) -> Array:
        if self.open is None:
            return self.closed
        return np.concatenate((self.closed, np.array([self.open], INCIDENT)))

    @cached_property
    def runs(self) -> Runs:
        return Runs.of(self.all["first"], self.all["end"])


class Incidents:
    def __init__(
        self,
        settings: Settings,
        entries: Array,
        current: Incident | None,
        reach: dict[int, int],
        evicted: dict[int, int],
    ) -> None:
        """`entries` is the stored table, where one without events cancels an earlier one."""
        self.settings = settings
        self.unsaved: list[Incident] = []
        self.replaces_stored = False  # so that the stored table is of no use
        self.closes_at = FOREVER
        self._closed = entries[~np.isin(entries["first"], entries["first"][entries["events"] == 0])]
        self._count = len(self._closed)
        self._rows = int((self._closed["end"] - self._closed["first"]).sum())
        self._reach = reach
        self._evicted = Counter(evicted)
        self._set_open(current)

    def _set_open(self, incident: Incident | None) -> None:
        self._open = incident
        # Until then, a later event's lead-up could still overlap it.
        self.closes_at = incident.end + self.settings.rare.before + 1 if incident else FOREVER
        self.now = IncidentList(
            self._closed[: self._count], incident, self._reach, dict(self._evicted)
        )

    def trigger(self, row: int, step: int, episode: int, events: int) -> None:
        """Protect the window around an event that rose at `row`, the episode's `step`-th."""
        rule, current = self.settings.rare, self._open
        first, end = row - min(rule.before, step - 1), row + rule.after + 1
        if self._count:  # an episode that was resumed may have an incident from before
            first = max(first, min(int(self._closed["end"][self._count - 1]), row))
        reached = {bit: until for bit, until in self._reach.items() if current and until > first}
        self._reach = reached | dict.fromkeys(bits_of(events), end)
        if current and first < current.end and end - current.first <= rule.longest:
            self._set_open(current._replace(end=end, events=current.events | events))
            return
        # At the cap, the new incident takes over the end of the old one with the classes in it.
        self.close(first)
        self._set_open(Incident(first, end, episode, sum(1 << bit for bit in self._reach)))

    def close(self, end: int) -> None:
        """Finish the open incident, no later than row `end`."""
        if self._open is None:
            return
        incident = self._open._replace(end=min(self._open.end, end))
        if self._count == len(self._closed):
            self._closed = np.concatenate((self._closed, np.empty(self._count + 16, INCIDENT)))
        self._closed[self._count] = incident
        self._count += 1
        self._rows += incident.end - incident.first
        self.unsaved.append(incident)
        self._open = None
        self.apply(self.settings)

    def apply(self, settings: Settings) -> None:
        self.settings = settings
        if self._rows > (capacity := settings.rare.capacity or FOREVER):
            self._evict_to(capacity)
        self._set_open(self._open)

    def _evict_to(self, capacity: int) -> None:
        closed = self._closed[: self._count]
        order = random_keys(self.settings.seed, closed["first"]).argsort()
        # For each set of classes, its incidents with the next to leave last.
        queues = {
            mask: order[closed["events"][order] == mask].tolist()
            for mask in np.unique(closed["events"]).tolist()
        }
        held: Counter[int] = Counter()
        for mask, queue in queues.items():
            held.update(dict.fromkeys(bits_of(mask), len(queue)))
        ever = Counter(held)
        for mask, size in self._evicted.items():
            ever.update(dict.fromkeys(bits_of(mask), size))

        def commonness(mask: int) -> tuple[int, int, int]:
            # An incident counts as its rarest class: a collision never leaves as a near miss.
            return *min((held[bit], ever[bit]) for bit in bits_of(mask)), -mask.bit_count()

        gone = []
        while self._rows > capacity:
            mask = max((each for each in queues if queues[each]), key=commonness)
            gone.append(queues[mask].pop())
            victim = Incident(*closed[gone[-1]].tolist())
            held.subtract(bits_of(mask))
            self._rows -= victim.end - victim.first
            self._evicted[mask] += 1
            self.unsaved.append(victim._replace(events=0))
        self._closed, self._count = np.delete(closed, gone), self._count - len(gone)
