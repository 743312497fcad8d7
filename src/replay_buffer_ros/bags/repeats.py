"""Find the steps of a bag that a buffer has already, from a bag that was since grown or re-split.

Simulated episodes may share their stamps and even most of their steps. So steps are repeats only
if one source agrees with the bag wherever the two overlap.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64

from replay_buffer_ros.recording.columns import Row
from replay_buffer_ros.store import TERMINATED, Array, Bytes, Frame, Rows, Runs, View, bits_of

_TRIED_FIRST = 4


class _Digest(NamedTuple):
    observation: int
    action: bytes
    outcome: tuple[object, ...]


class _Source(NamedTuple):
    """An earlier import's rows that have one of the bag's stamps."""

    provenance: Mapping[str, Any]
    rows: Rows  # in the order of their stamps
    stamps: Rows


class StoredSteps:
    """The stamps of a buffer's transitions. Their content is read only where stamps agree."""

    def __init__(self) -> None:
        self._rows: Rows = np.empty(0, np.int64)
        self._stamps: Rows = np.empty(0, np.int64)
        self._end = 0

    def repeats(
        self,
        view: View,
        provenance: Mapping[str, Any],
        stamps: Rows,
        rows: Callable[[], Iterator[Row]],
    ) -> Array:
        """Return, for each step of a bag, whether it is stored."""
        repeated = np.zeros(len(stamps), bool)
        sources = self._sharing(view, stamps)
        digests = [_of_row(view, row) for row in rows()] if sources else []
        for run in np.split(np.arange(len(stamps)), np.flatnonzero(np.diff(stamps) < 0) + 1):
            for source in sources:
                shared = run[np.isin(stamps[run], source.stamps)]
                steps = [(stamps.item(at), digests[at]) for at in shared]
                repeated[shared[: _agreeing(view, source, provenance, steps)]] = True
        return repeated

    def _sharing(self, view: View, stamps: Rows) -> list[_Source]:
        new = [*view.transitions(view.kept - Runs.span(0, self._end))]
        self._rows = np.concatenate([self._rows, *new])
        self._stamps = np.concatenate(
            [self._stamps, *(view.read("stamp_ns", rows) for rows in new)]
        )
        self._end = view.end
        near = np.flatnonzero((self._stamps >= stamps.min()) & (self._stamps <= stamps.max()))
        near = near[np.isin(self._stamps[near], stamps) & view.kept.contains(self._rows[near])]
        records = view.read("provenance", self._rows[near]).astype(np.int64)
        starts = np.flatnonzero(np.diff(records, prepend=-1))
        parts, provenance = defaultdict(list), {}
        for start, part in zip(starts, np.split(near, starts[1:]), strict=False):
            values = view.facts.provenance_record(records[start]).values
            parts[values.get("source_hash")].append(part)
            provenance[values.get("source_hash")] = values
        places = {key: np.concatenate(each) for key, each in parts.items()}
        places = {key: at[self._stamps[at].argsort(kind="stable")] for key, at in places.items()}
        return [
            _Source(provenance[key], self._rows[at], self._stamps[at]) for key, at in places.items()
        ]


def _agreeing(
    view: View, source: _Source, provenance: Mapping[str, Any], steps: list[tuple[int, _Digest]]
) -> int:
    """How many of the steps, from the first on, the source has: none if it is another run."""
    # The same bag may have been read by older rules, which leave the commands as they were.
    is_older = source.provenance.get("signals_version") != provenance["signals_version"]
    is_reread = is_older and source.provenance.get("source_bag") == provenance["source_bag"]

    def is_stored(at: int) -> bool:
        stamp, ours = steps[at]
        return any(
            ours == theirs
            or (is_reread and ours.action == theirs.action)
            # Where a split begins, a step may lack the command that was in force.
            or (at == 0 < len(steps) - 1 and ours._replace(action=theirs.action) == theirs)
            for theirs in _stored_at(view, source, stamp).values()
        )

    last = len(steps) - 1
    tried = range(0, last, max(last // _TRIED_FIRST, 1))
    if not steps or not all(map(is_stored, (*tried, *range(last)))):
        return 0
    if is_stored(last):
        return len(steps)
    # Where the source was cut off, its last step may have lacked an end that came later.
    stamp, ours = steps[last]
    return last * any(
        ours[:2] == theirs[:2] and row == source.rows[-1] and not theirs.outcome[0]
        for row, theirs in _stored_at(view, source, stamp).items()
    )


def _stored_at(view: View, source: _Source, stamp: int) -> dict[int, _Digest]:
    found = {}
    for row in source.rows[slice(*source.stamps.searchsorted((stamp, stamp + 1)))].reshape(-1, 1):
        observation = [
            view.frames(f"observation/{name}", row)[0] for name in view.schema.observation
        ]
        events = sorted(view.facts.events[bit] for bit in bits_of(view.read("events", row).item()))
        reward = view.read("reward", row).item() if view.schema.has_reward else None
        outcome = (bool(view.read("flags", row).item() & TERMINATED), reward, *events)
        found[row.item()] = _Digest(_hash(observation), view.read("action", row).tobytes(), outcome)
    return found


def _of_row(view: View, row: Row) -> _Digest:
    values = (row.next_observation[name] for name in view.schema.observation)
    observation = [each.wait() if isinstance(each, Frame) else each.tobytes() for each in values]
    reward = None if row.reward is None else float(np.float32(row.reward))
    return _Digest(_hash(observation), row.action.tobytes(), (row.terminated, reward, *row.events))


def _hash(values: Sequence[Bytes]) -> int:
    digest = xxh3_64()
    for each in values:
        digest.update(each)
    return digest.intdigest()
