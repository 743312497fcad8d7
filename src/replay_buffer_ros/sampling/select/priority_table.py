"""Priorities by id, in an 8-ary tree over the slots of a hash table.

A *mass* is a priority to the power alpha. Each node holds the sum and the minimum of the masses
below it, and the maximum of those that a learner assigned.
"""

import numpy as np

from replay_buffer_ros.sampling.native import inline, kernel, prefetch, random_fraction
from replay_buffer_ros.store import ROW_MASK, Array, Rows

_SUM, _MIN, _MAX = range(3)
_EMPTY = -1
_FANOUT = 8
_MAX_LOAD = 0.75


class PriorityTable:
    def __init__(self) -> None:
        self._allocate(64)

    def _allocate(self, slots: int) -> None:
        self.count = 0
        self._noted: tuple[Rows, Array] | None = None
        self._ids: Rows = np.full(slots, _EMPTY, np.int64)
        # Negative for a row that still has the mass it started with.
        self._masses = _aligned_zeros(slots)
        self._probes: Rows = np.ones(1, np.int64)  # the longest search that any id has needed
        sizes = [slots // _FANOUT]
        while sizes[-1] > 1:
            sizes.append(-(-sizes[-1] // _FANOUT))
        # Where each level starts, from the leaves' parents up to the root.
        self._levels: Rows = np.cumsum([0] + [-(-size // _FANOUT) * _FANOUT for size in sizes])
        self._nodes: Array = _aligned_zeros(3 * self._levels[-1]).reshape(3, -1)
        self._nodes[_MIN] = np.inf
        self._root = int(self._levels[-2])

    @property
    def total(self) -> float:
        return float(self._nodes.item(_SUM, self._root))

    @property
    def smallest(self) -> float:
        return float(self._nodes.item(_MIN, self._root))

    @property
    def largest_assigned(self) -> float:
        """0 if a learner has assigned none."""
        return float(self._nodes.item(_MAX, self._root))

    def items(self) -> tuple[Rows, Array]:
        used = self._ids != _EMPTY
        return self._ids[used], self._masses[used]

    def changes(self) -> tuple[Rows, Array]:
        """The items that are new or different since the last call. Updates need not keep track."""
        ids, masses = self._noted = self._noted or (
            np.full_like(self._ids, _EMPTY),
            np.zeros(len(self._ids)),
        )
        slots = np.flatnonzero((self._ids != ids) | (self._masses != masses))
        ids[slots], masses[slots] = self._ids[slots], self._masses[slots]
        slots = slots[ids[slots] != _EMPTY]
        return ids[slots], masses[slots]

    def insert(self, ids: Rows, masses: Array) -> None:
        """Add ids that are not in the table."""
        needed = self.count + len(ids)
        if needed > _MAX_LOAD * len(self._ids):
            old = self.items()
            self._allocate(1 << int(needed / _MAX_LOAD).bit_length())
            self.insert(*old)
        _insert(self._ids, self._masses, self._probes, self._nodes, self._levels, ids, masses)
        self.count += len(ids)

    def remove(self, ids: Rows) -> Array:
        """Return the masses that the ids had: 0 for those that were not there."""
        masses = np.zeros(len(ids))
        if self.count:
            self.count -= _exchange(
                self._ids, self._masses, self._probes, self._nodes, self._levels, ids, masses
            )
        return masses

    def update(self, ids: Rows, masses: Array) -> int:
        """Set positive masses, and return how many of the ids were there."""
        return _exchange(
            self._ids, self._masses, self._probes, self._nodes, self._levels, ids, masses
        )

    def draw(
        self, state: Array, strata: Array, stratum: int, smallest: float, ids: Rows, ratios: Array
    ) -> None:
        """Fill the positions that belong to `stratum` with an id, and `smallest` over its mass."""
        _draw(
            self._ids, self._masses, self._nodes, self._levels, state, strata, stratum, smallest,
            ids, ratios,
        )  # fmt: skip


def _aligned_zeros(count: int) -> Array:
    """A node's eight children then share one cache line."""
    values = np.zeros(count + _FANOUT)
    return values[-values.ctypes.data // 8 % _FANOUT :][:count]


@inline
def _slot(identifier: int, probe: int, slots: int) -> int:
    # The first choice follows the row, so that a ring fills the table without collisions.
    row = identifier & ROW_MASK
    return (row + probe * ((row * 0x2545F4914F6CDD1D >> 20) | 1)) & (slots - 1)


@kernel
def _insert(
    keys: Rows, leaves: Array, probes: Rows, nodes: Array, levels: Rows, ids: Rows, masses: Array
) -> None:
    slots = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        probe = 0
        while keys[_slot(ids[i], probe, len(keys))] != _EMPTY:
            probe += 1
        probes[0] = max(probes[0], probe + 1)
        slots[i] = slot = _slot(ids[i], probe, len(keys))
        keys[slot], leaves[slot] = ids[i], masses[i]
    _repair(leaves, nodes, levels, slots)


@kernel
def _exchange(
    keys: Rows, leaves: Array, probes: Rows, nodes: Array, levels: Rows, ids: Rows, masses: Array
) -> int:
    """Give each id its mass. A mass of 0 removes the id, and receives the one it had."""
    slots = np.empty(len(ids), np.int64)
    found = 0
    for i in range(len(ids)):
        for probe in range(probes[0] if ids[i] >= 0 else 0):
            slot = _slot(ids[i], probe, len(keys))
            if keys[slot] == ids[i]:
                mass = masses[i]
                if mass == 0:
                    keys[slot], masses[i] = _EMPTY, leaves[slot]
                leaves[slot], slots[found] = mass, slot
                found += 1
                break
    _repair(leaves, nodes, levels, slots[:found])
    return found


@kernel
def _repair(leaves: Array, nodes: Array, levels: Rows, slots: Rows) -> None:
    """Recompute the ancestors of `slots` from their children: adding deltas would drift."""
    sums, minima, maxima = nodes[_SUM], nodes[_MIN], nodes[_MAX]
    # The extremes seldom change far up the tree, so they follow a list that shrinks.
    changed, count = slots.copy(), len(slots)
    for slot in slots:
        prefetch(np.int64(minima.ctypes.data) + (slot & -_FANOUT))
        prefetch(np.int64(maxima.ctypes.data) + (slot & -_FANOUT))
    for level in range(len(levels) - 1):
        base, below = levels[level], levels[level - 1] if level else 0
        values = sums[below:] if level else leaves
        if len(slots) > levels[level + 1] - base:  # fewer nodes than changes: do each node once
            slots = np.arange(0, base - below if level else len(leaves), _FANOUT)
        for i in range(len(slots)):
            first = slots[i] & -_FANOUT
            slots[i] >>= 3
            sums[np.uint64(base + slots[i])] = _four(values, first) + _four(values, first + 4)
        lows, highs = (minima[below:], maxima[below:]) if level else (leaves, leaves)
        candidates, count = count, 0
        for i in range(candidates):
            smallest, largest = _extremes(lows, highs, changed[i] & -_FANOUT)
            changed[count] = parent = changed[i] >> 3
            node = np.uint64(base + parent)
            count += (minima[node] != smallest) | (maxima[node] != largest)
            minima[node], maxima[node] = smallest, largest


@inline
def _extremes(lows: Array, highs: Array, first: int) -> tuple[float, float]:
    smallest, largest = np.inf, 0.0
    for child in range(_FANOUT):
        low, high = _one(lows, first + child), highs[np.uint64(first + child)]
        low = low if low > 0 else np.inf
        smallest = low if low < smallest else smallest
        largest = high if high > largest else largest
    return smallest, largest


@inline
def _one(values: Array, at: int) -> float:
    return float(abs(values[np.uint64(at)]))


@inline
def _two(values: Array, first: int) -> float:
    return _one(values, first) + _one(values, first + 1)


@inline
def _four(values: Array, first: int) -> float:
    return _two(values, first) + _two(values, first + 2)


@inline
def _choose_child(values: Array, at: int, target: float) -> tuple[int, float]:
    """Of the eight from `at` on, return the one whose share holds `target`, and the rest."""
    chosen, total, passed = at, 0.0, 0.0
    for child in range(_FANOUT - 1):  # without a branch, which would be mispredicted
        total += _one(values, at + child)
        chosen += total <= target
        passed = max(passed, total * (total <= target))
    while _one(values, chosen) == 0:  # rounding has pushed the target past the sum
        chosen, passed = chosen - 1, -np.inf
    return chosen, target - passed


@kernel
def _draw(
    keys: Rows,
    leaves: Array,
    tree: Array,
    levels: Rows,
    state: Array,
    strata: Array,
    stratum: int,
    smallest: float,
    ids: Rows,
    ratios: Array,
) -> None:
    sums, positions = tree[_SUM], np.flatnonzero(strata == stratum)
    nodes = np.zeros(len(positions), np.int64)
    targets = np.empty(len(positions))
    for i in range(len(positions)):
        targets[i] = random_fraction(state) * sums[levels[-2]]
    # Level by level for the whole batch, so that the cache misses overlap.
    for level in range(len(levels) - 3, -2, -1):
        values = sums[levels[level] :] if level >= 0 else leaves
        below = sums[levels[level - 1] :] if level > 0 else leaves
        ahead = np.int64(below.ctypes.data) if level >= 0 else np.int64(keys.ctypes.data)
        stride = 8 * _FANOUT if level >= 0 else 8
        for i in range(len(positions)):
            nodes[i], targets[i] = _choose_child(values, nodes[i] * _FANOUT, targets[i])
            prefetch(ahead + nodes[i] * stride)
    for i in range(len(positions)):
        ids[positions[i]], ratios[positions[i]] = keys[nodes[i]], smallest / abs(leaves[nodes[i]])
