"""Draw transitions by priority (Schaul et al., 2016), within their strata.

P(i) is proportional to p(i)^alpha, and w(i) = (P(i) / the smallest P in the buffer)^-beta.
"""

import logging
import os
from typing import NamedTuple

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.sampling.select.episodes import WholeEpisodes
from replay_buffer_ros.sampling.select.priority_table import PriorityTable
from replay_buffer_ros.sampling.select.saved_priorities import ENTRY, SavedPriorities
from replay_buffer_ros.sampling.select.strata import choose_strata
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import (
    BUFFER_SHIFT,
    ORDINARY,
    PRIORITIES,
    ROW_MASK,
    STRATA,
    Array,
    Population,
    Rows,
    Runs,
)

logger = logging.getLogger(__name__)


class _Extent(NamedTuple):
    """The rows that the tables hold."""

    version: int
    stratum_rows: tuple[Runs, ...]
    bounds: list[tuple[int, int]]
    counts: tuple[int, ...]


class PrioritizedSelector:
    def __init__(self, source: SampledBuffer, alpha: float, name: str | None) -> None:
        self._source = source
        self._alpha = alpha
        self._tables = [PriorityTable() for _ in STRATA]
        self._used: list[tuple[int, PriorityTable]] = []  # with their strata
        self._held: _Extent | None = None
        directory = source.buffer.path / PRIORITIES
        self._file = None if name is None else SavedPriorities(directory / f"{name}.npz")
        self._is_saved = self._file is not None and alpha != 0
        self._inherited: list[tuple[Rows, Array]] = []
        self._unsaved: list[tuple[Rows, Array]] = []
        if self._file and not os.access(files.nearest_existing(directory), os.W_OK):
            self._is_saved = False
            logger.warning(
                "%s is read-only, so the priorities of %r will not be saved",
                source.buffer.path,
                name,
            )

    def inherit(self, earlier: "PrioritizedSelector") -> None:
        """Before the first draw: start from its priorities, which are newer than the saved ones."""
        self._inherited = [*earlier._inherited]
        for ids, masses in (table.items() for table in earlier._tables if table.count):
            order = ids.argsort()
            self._inherited.append((ids[order], masses[order]))

    def draw(
        self, state: Array, rare_fraction: float, beta: float, ids: Rows, weights: Array
    ) -> None:
        represented = self._follow().represented
        due, smallest = np.zeros(len(STRATA)), np.inf
        for stratum, table in self._used:
            due[stratum] = table.total * represented[stratum] / table.count
            smallest = min(smallest, table.smallest)
        strata = choose_strata(due, rare_fraction, state, weights)
        ratios = np.empty_like(weights)
        for stratum, table in self._used:
            table.draw(state, strata, stratum, smallest, ids, ratios)
        ratios **= beta
        weights *= ratios

    def update(self, ids: Rows, masses: Array) -> int:
        """Return how many of the ids are live."""
        stratum_rows = self._follow().stratum_rows
        live = 0
        # Each table gets only its own ids, because searching for an absent one is slow.
        for stratum, table in self._used[:0:-1]:
            own = stratum_rows[stratum].contains(ids & ROW_MASK)
            live += table.update(ids[own], masses[own])
            ids, masses = ids[~own], masses[~own]
        return live + (self._used[0][1].update(ids, masses) if self._used else 0)

    def _follow(self) -> Population | WholeEpisodes:
        """Make the tables hold exactly the population, moving priorities with their rows."""
        old, population, version = self._held, self._source.population, self._source.version
        if old is not None and old.version == version:
            return population
        bounds = [population.bounds(stratum) for stratum in STRATA]
        new = _Extent(version, population.stratum_rows, bounds, population.counts)
        changes = [_changes(old, new, stratum) for stratum in STRATA]
        moved = []
        for table, (left, _) in zip(self._tables, changes, strict=True):
            if len(left):
                ids = self._source.ids(left)
                moved.append((ids, table.remove(ids)))
        if old is None:
            moved += self._inherited or self._saved()
            self._inherited = []
        arrivals = [
            (table, self._source.ids(rows[self._source.is_transition(rows)]))
            for table, (_, rows) in zip(self._tables, changes, strict=True)
            if len(rows)
        ]
        carried = [_look_up(ids, moved) for _, ids in arrivals]
        largest = max(
            [table.largest_assigned for table in self._tables] + [m.max(initial=0) for m in carried]
        )
        for (table, ids), masses in zip(arrivals, carried, strict=True):
            masses[masses == 0] = -(largest or 1.0)
            table.insert(ids, masses)
        if old is None and self._is_saved:  # what was read need not be written again
            for ids, masses in (table.changes() for table in self._tables):
                is_new = _look_up(ids, moved) == 0
                self._unsaved.append((ids[is_new], masses[is_new]))
        self._held = new
        self._used = [(stratum, table) for stratum, table in enumerate(self._tables) if table.count]
        return population

    def _saved(self) -> list[tuple[Rows, Array]]:
        if self._file is None or not self._file.path.exists():
            return []
        try:
            saved = self._file.read()
        except Exception as error:  # zipfile and NumPy's header parser raise many types
            path = self._file.path
            logger.warning("%s is damaged (%s), so priorities start again at 1", path, error)
            return []
        masses = np.where(saved["assigned"], 1, -1) * saved["priority"] ** self._alpha
        return [(saved["id"] | self._source.tag, masses)]

    def save(self) -> None:
        if self._file is None or not self._is_saved:
            return
        if self._inherited:
            self._follow()
        changed = self._entries([*self._unsaved, *(table.changes() for table in self._tables)])
        self._unsaved = []  # after a failure, the file asks for all of them
        if not self._file.append(changed, sum(table.count for table in self._tables)):
            self._file.write(self._entries([table.items() for table in self._tables]))

    def _entries(self, items: list[tuple[Rows, Array]]) -> Array:
        ids, masses = map(np.concatenate, zip(*items, strict=True))
        entries = np.empty(len(ids), ENTRY)
        entries["id"], entries["assigned"] = ids & ((1 << BUFFER_SHIFT) - 1), masses > 0
        entries["priority"] = np.abs(masses) ** (1 / self._alpha)
        return entries


def _changes(old: _Extent | None, new: _Extent, stratum: int) -> tuple[Rows, Rows]:
    """Return the rows that left a stratum, and those that joined it."""
    runs, (low, high) = new.stratum_rows[stratum], new.bounds[stratum]
    if old is None:
        return runs.members(0, 0), runs.members(runs.rank(low), runs.rank(high))
    old_low, old_high = old.bounds[stratum]
    if old.stratum_rows is not new.stratum_rows:
        before = old.stratum_rows[stratum] & Runs.span(old_low, old_high)
        after = runs & Runs.span(low, high)
        return (before - after).members(), (after - before).members()
    if stratum != ORDINARY and old.counts[stratum] == new.counts[stratum]:
        return _NONE, _NONE
    # Only the ends of the ring have moved.
    return (
        runs.members(runs.rank(old_low), runs.rank(min(low, old_high))) if low > old_low else _NONE,
        runs.members(runs.rank(max(low, old_high)), runs.rank(high)),
    )


_NONE: Rows = np.empty(0, np.int64)


def _look_up(ids: Rows, known: list[tuple[Rows, Array]]) -> Array:
    """Return each id's mass in one of the sorted lists, or 0."""
    masses = np.zeros(len(ids))
    for keys, values in known:
        if len(keys):
            at = np.minimum(keys.searchsorted(ids), len(keys) - 1)
            masses = np.where(keys[at] == ids, values[at], masses)
    return masses
