"""One version of one buffer, narrowed to the transitions that an export takes."""

import logging
import os
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.provenance import text_size
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.store import (
    BUFFER_SHIFT,
    FIRST,
    MAX_BUFFERS,
    TERMINATED,
    TRUNCATED,
    Array,
    Filter,
    Population,
    ReplayBuffer,
    Rows,
    Runs,
    Strata,
    View,
    block_rows,
)

type Buffers = ReplayBuffer | PathLike | Sequence[ReplayBuffer | PathLike]

# Repeated text takes no room in a file, so it should not make row groups needlessly small.
_TEXT_DISCOUNT = 8
_log = logging.getLogger(__name__)


class Cursor(NamedTuple):
    """How far an export has got in a buffer."""

    row: int = 0
    transitions: int = 0  # recorded before that row
    sessions: int = 0
    protected_weight: float | None = None  # fixed by the first rows, so that later ones compare


def opened(buffers: Buffers, snapshot: str | None) -> Iterator[ReplayBuffer]:
    """Yield each buffer in turn. One given by its path is open only until the next is asked for."""
    listed = [buffers] if isinstance(buffers, ReplayBuffer | str | os.PathLike) else [*buffers]
    if not listed:
        raise InvalidInputError("there is no buffer to export")
    seen: set[Path] = set()
    for given in listed:
        path = given.path if isinstance(given, ReplayBuffer) else given
        ours = snapshot is not None or not isinstance(given, ReplayBuffer)
        buffer = ReplayBuffer.open(path, snapshot=snapshot) if ours else given
        assert isinstance(buffer, ReplayBuffer)
        try:
            if buffer.path.resolve() in seen:
                raise InvalidInputError(f"{path} is given twice, which would double its rows")
            seen.add(buffer.path.resolve())
            yield buffer
        finally:
            if ours:
                buffer.close()


class Source:
    """Stays readable after the buffer is closed, and whatever a writer does next.

    Args:
        buffer: Its newest version is taken.
        selection: The filters.
        number: Its place among the buffers of the export.
        start: Where an earlier export stopped.
        stop: Where to stop, instead of at the newest step.
        settled: Leave out the newest steps if their fate may yet change.
    """

    def __init__(
        self,
        buffer: ReplayBuffer,
        selection: Selection,
        number: int = 0,
        start: Cursor | None = None,
        stop: Cursor | None = None,
        settled: bool = False,
    ) -> None:
        self.path, self.id, self.snapshot_info = buffer.path, buffer.id, buffer.snapshot_info
        self.selection, self.number, self.start = selection, number, start
        self.view = view = buffer.view()
        start = _after_rollback(view, start) if start else Cursor()
        stop = stop or _newest(
            view, _unsettled(view, buffer.settings.rare.before) if settled else 0
        )
        rows, ordinals = (
            Runs.span(start.row, stop.row),
            Runs.span(start.transitions, stop.transitions),
        )

        strata = Strata(view, Filter(selection.where), None)
        period = selection.in_period(view, view.clips(view.kept) - strata.excluded & rows)
        if period and (selection.episodes is not None or selection.since_ns or selection.until_ns):
            rows = Runs.span(period.starts[0], period.ends[-1])
            ordinals = Runs.span(
                _ordinal(view, rows.starts[0]), _ordinal(view, rows.ends[0] - 1) + 1
            )
        #: The transitions to export, as runs that each lie in one episode.
        self.clips = selection.around_events(view, period)

        # Weights make up for the steps evicted in the exported period, not in all of history.
        strata.narrow(rows, ordinals, self.clips)
        self._population = population = Population(view, strata)
        if not selection.mixed_rewards:
            population.check_one_reward("choose one with --where, or pass --mixed-rewards")
        self.rewards = {name for name, runs in strata.by_reward.items() if runs & self.clips}

        #: Steps of the period that left the buffer before this export.
        self.evicted = max(sum(population.represented) - population.size, 0)
        own = population.size / sum(population.represented) if population.size else None
        weight = start.protected_weight or own
        self._rescale = weight / own if weight and own else 1.0
        self.stop = (stop if stop.row >= start.row else start)._replace(protected_weight=weight)

    def blocks(self, runs: Runs) -> Iterator[Rows]:
        """Yield the rows of `runs`, each block once it is known to be intact."""
        for rows in runs.blocks(self._block_rows):
            self.view.check(rows)
            yield rows

    @cached_property
    def _block_rows(self) -> int:
        """Provenance counts too: each row repeats it, and an Arrow column ends at 2 GB."""
        text = max((text_size(each.values) for each in self.view.facts.provenance), default=0)
        return block_rows(self.view.schema.decoded_bytes + text // _TEXT_DISCOUNT)

    def ids(self, rows: Rows) -> Rows:
        return self.view.facts.ids(rows) | self.number % MAX_BUFFERS << BUFFER_SHIFT

    def inclusion_weights(self, rows: Rows) -> Array:
        return self._population.inclusion_weights(rows) * self._rescale

    def held_out(self, rows: Rows) -> Array:
        return self.selection.held_out(self.id, self.view.read("episode", rows))


def _newest(view: View, waiting: int) -> Cursor:
    return Cursor(view.end - waiting, view.recorded - waiting, len(view.facts.sessions))


def _unsettled(view: View, lead_up: int) -> int:
    """How many of the newest steps an incremental export must leave for the next one."""
    if not view.end:
        return 0
    last = np.array([view.end - 1])
    may_be_truncated = not view.flags(last)[0] & (FIRST | TERMINATED | TRUNCATED)
    if view.reservoir is None or not view.growing:
        return int(may_be_truncated)
    # A step that the reservoir has passed over comes back if an incident follows soon.
    reach = min(lead_up + 1, view.read("step", last).item())
    passed_over = Runs.span(view.end - reach, view.end) - view.kept
    return view.end - passed_over.starts.item(0) if passed_over else int(may_be_truncated)


def _ordinal(view: View, row: int) -> int:
    """The number of transitions before the one at a kept row."""
    return int(row - view.read("episode", np.array([row]))[0] - 1)


def _after_rollback(view: View, cursor: Cursor) -> Cursor:
    """After a power loss, a new session may have written other steps to rows already exported."""
    restart = min(view.facts.sessions[cursor.sessions :], default=cursor.row)
    if restart >= cursor.row:
        return cursor
    _log.warning("the buffer lost %d exported rows in a power loss", cursor.row - restart)
    # How many of the lost rows were transitions is unknown; each counts as one.
    return cursor._replace(row=restart, transitions=cursor.transitions - (cursor.row - restart))
