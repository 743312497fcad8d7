"""Find the steps of a bag that a buffer has already, from a bag that was since grown or re-split.

Simulated episodes may share their stamps and even their first steps. So steps are repeats only
if one source agrees with the bag wherever the two overlap.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from xxhash import xxh3_64

from replay_buffer_ros.recording.columns import Row
from replay_buffer_ros.store import Array, Rows, Runs, View

_TRIED_FIRST = 4


class StoredSteps:
    """The stamps of a buffer's transitions. Their content is read only where stamps agree."""

    def __init__(self) -> None:
        self._rows: Rows = np.empty(0, np.int64)
        self._stamps: Rows = np.empty(0, np.int64)
        self._end = 0

    def repeats(self, view: View, stamps: Rows, rows: Callable[[], Iterator[Row]]) -> Array:
        """Return, for each step of a bag, whether it is stored."""
        repeated = np.zeros(len(stamps), bool)
        sources = self._sharing(view, stamps)
        digests = np.array([_digest(view, row) for row in rows()] if sources else [], np.uint64)
        for run in np.split(np.arange(len(stamps)), np.flatnonzero(np.diff(stamps) < 0) + 1):
            for stored_rows, stored_stamps in sources:
                shared = run[np.isin(stamps[run], stored_stamps)]
                # Where a split begins or ends, a step may have lacked a command or an end.
                inner = shared[1:-1] if len(shared) > _TRIED_FIRST else shared
                tried = inner[:: max(len(inner) // _TRIED_FIRST, 1)]
                if all(
                    _all_stored(view, stored_rows, stored_stamps, stamps[each], digests[each])
                    for each in (tried, inner)
                ):
                    repeated[shared] = True
        return repeated

    def _sharing(self, view: View, stamps: Rows) -> list[tuple[Rows, Rows]]:
        """For each source: its rows that have one of these stamps, and their stamps."""
        new = [*view.transitions(view.kept - Runs.span(0, self._end))]
        self._rows = np.concatenate([self._rows, *new])
        self._stamps = np.concatenate(
            [self._stamps, *(view.read("stamp_ns", each) for each in new)]
        )
        self._end = view.end
        near = np.flatnonzero((self._stamps >= stamps.min()) & (self._stamps <= stamps.max()))
        near = near[np.isin(self._stamps[near], stamps) & view.kept.contains(self._rows[near])]
        records, by_source = view.read("provenance", self._rows[near]), defaultdict(list)
        starts = np.flatnonzero(np.diff(records.astype(np.int64), prepend=-1))
        for start, part in zip(starts, np.split(near, starts[1:]), strict=False):
            by_source[
                view.facts.provenance_record(records[start]).values.get("source_hash")
            ].append(part)
        return [
            (self._rows[at], self._stamps[at]) for at in map(np.concatenate, by_source.values())
        ]


def _columns(view: View) -> list[str]:
    return [
        name for name in view.schema.values if not name.startswith("extra/") and name != "reward"
    ]


def _digest(view: View, row: Row) -> int:
    values = {f"observation/{name}": each for name, each in row.next_observation.items()}
    values["action"] = row.action
    return _hash(
        [values[name].astype(view.schema.values[name].dtype, copy=False) for name in _columns(view)]
    )


def _hash(values: Sequence[Array]) -> int:
    digest = xxh3_64()
    for each in values:
        digest.update(each.tobytes())
    return digest.intdigest()


def _all_stored(view: View, rows: Rows, stored_stamps: Rows, stamps: Rows, digests: Array) -> bool:
    wanted, names = np.isin(stored_stamps, stamps), _columns(view)
    stored = {
        (stamp, _hash([view.read(name, row) for name in names]))
        for row, stamp in zip(
            rows[wanted].reshape(-1, 1), stored_stamps[wanted].tolist(), strict=True
        )
    }
    return stored.issuperset(zip(stamps.tolist(), digests.tolist(), strict=True))
