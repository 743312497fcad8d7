"""Priorities by id, in an 8-ary tree over the slots of a hash table.

A *mass* is a priority to the power alpha. Each node holds the sum and the minimum of the masses
below it, and the maximum of those that a learner assigned.
"""

import numpy as np

from replay_buffer_ros.sampling.native import inline, kernel, prefetch, random_fraction
from replay_buffer_ros.store.schema import ROW_MASK, Array, Rows

_SUM, _MIN, _MAX = range(3)
_EMPTY = -1
_FANOUT = 8
_MAX_LOAD = 0.75


class PriorityTable:
    def __init__(self) -> None:
        self._allocate(64)

    def _allocate(self, slots: int) -> None:
        self.count = 0
        self._ids: Rows = np.full(slots, _EMPTY, np.int64)
        # Negative for a row that still has the mass it started with.
        self._masses: Array = np.zeros(slots)
        self._probes: Rows = np.ones(1, np.int64)  # the longest search that any id has needed
        sizes = [slots // _FANOUT]
        while sizes[-1] > 1:
            sizes.append(-(-sizes[-1] // _FANOUT))
        # Where each level starts, from the leaves' parents up to the root.
        self._levels: Rows = np.cumsum([0] + [-(-size // _FANOUT) * _FANOUT for size in sizes])
        self._nodes: Array = np.zeros((3, self._levels[-1]))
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

    def draw(self, state: Array, strata: Array, stratum: int, ids: Rows, masses: Array) -> None:
        """Fill the positions of `ids` and `masses` that belong to `stratum`."""
        _draw(
            self._ids, self._masses, self._nodes[_SUM], self._levels, state, strata, stratum, ids,
            masses,
        )  # fmt: skip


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
    for level in range(len(levels) - 1):
        width = levels[level + 1] - levels[level]
        if len(slots) > width:  # fewer nodes than changes: do each node once
            children = len(leaves) if level == 0 else levels[level] - levels[level - 1]
            slots = np.arange(0, children, _FANOUT)
        for i in range(len(slots)):
            slots[i] >>= 3
            total, smallest, largest = 0.0, np.inf, 0.0
            if level == 0:
                start = np.uint64(slots[i] * _FANOUT)
                for child in range(_FANOUT):
                    mass = leaves[start + np.uint64(child)]
                    total += abs(mass)
                    smallest = min(smallest, abs(mass) if mass != 0 else np.inf)
                    largest = max(largest, mass)
            else:
                start = np.uint64(levels[level - 1] + slots[i] * _FANOUT)
                for child in range(_FANOUT):
                    at = start + np.uint64(child)
                    total += sums[at]
                    smallest = min(smallest, minima[at])
                    largest = max(largest, maxima[at])
            node = np.uint64(levels[level] + slots[i])
            sums[node], minima[node], maxima[node] = total, smallest, largest


@inline
def _choose_child(values: Array, start: int, target: float) -> tuple[int, float]:
    """Return the child whose share holds `target`, and the target within it."""
    chosen, before, running = 0, 0.0, 0.0
    for child in range(_FANOUT):
        mass = abs(values[np.uint64(start + child)])
        # Never an empty child, even if rounding has pushed the target past the sum.
        take = (running <= target) & (mass > 0)
        chosen = child if take else chosen
        before = running if take else before
        running += mass
    return chosen, target - before


@kernel
def _draw(
    keys: Rows,
    leaves: Array,
    sums: Array,
    levels: Rows,
    state: Array,
    strata: Array,
    stratum: int,
    ids: Rows,
    masses: Array,
) -> None:
    positions = np.flatnonzero(strata == stratum)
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
            child, targets[i] = _choose_child(values, nodes[i] * _FANOUT, targets[i])
            nodes[i] = nodes[i] * _FANOUT + child
            prefetch(ahead + nodes[i] * stride)
            prefetch(ahead + nodes[i] * stride + stride - 1)
    for i in range(len(positions)):
        ids[positions[i]], masses[positions[i]] = keys[nodes[i]], abs(leaves[nodes[i]])
