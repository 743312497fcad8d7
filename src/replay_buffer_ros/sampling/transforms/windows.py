"""How far the steps around a transition reach, and the return over those that follow it."""

import numpy as np

from replay_buffer_ros.sampling.gather.addresses import STEP, address, locate, neighbour
from replay_buffer_ros.sampling.native import count_up_to, inline, kernel, load_uint32, prefetch
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import ROW_MASK, Array, Rows


def extents(source: SampledBuffer, ids: Rows, horizon: int) -> Rows:
    """Return the oldest observation's row and the newest transition's row for each id.

    Both are in the id's episode, with only kept and allowed rows between them. The newest is
    fewer than `horizon` rows on.
    """
    limits = np.empty((2, len(ids)), np.int64)
    view = source.view
    _extents(
        source.addresses, source.protected_edges, source.past_edges, source.allowed_edges,
        view.first + 1, view.end, ids, horizon, limits,
    )  # fmt: skip
    return limits


@inline
def _kept_around(protected: Rows, ring_start: int, end: int, row: int) -> tuple[int, int]:
    """Return the run of kept rows that holds `row`. An incident may run into the ring."""
    passed = count_up_to(protected, min(row, ring_start - 1))
    if not passed & 1:
        return ring_start, end
    return protected[passed - 1], end if protected[passed] >= ring_start else protected[passed]


@kernel
def _extents(
    table: Array,
    protected: Rows,
    past: Rows,
    allowed: Rows,
    ring_start: int,
    end: int,
    ids: Rows,
    horizon: int,
    limits: Rows,
) -> None:
    places = np.empty(len(ids), np.int64)
    for i in range(len(ids)):
        if ids[i] >= 0:
            places[i] = locate(table, ids[i] & ROW_MASK)
            prefetch(address(table, STEP, places[i]))
    for i in range(len(ids)):
        if ids[i] < 0:
            continue
        row, place = ids[i] & ROW_MASK, places[i]
        start, stop = _kept_around(protected, ring_start, end, row)
        start = max(start, past[count_up_to(past, row) - 1])
        stop = min(stop, allowed[count_up_to(allowed, row)], row + horizon)
        opening = row - np.int64(load_uint32(address(table, STEP, place)))
        # A row is in this episode if its step counts from the same opening. Try the furthest
        # first, since short windows seldom cross an end.
        inside, outside, probe = row, stop, stop - 1
        while probe > inside:
            step = load_uint32(address(table, STEP, neighbour(table, row, place, probe)))
            if probe - np.int64(step) == opening:
                inside = probe
            else:
                outside = probe
            probe = (inside + outside) >> 1
        limits[0, i], limits[1, i] = max(start - 1, opening), inside


@kernel
def n_step_returns(
    rewards: Array, steps: Rows, terminated: Array, gamma: float, returns: Array, discounts: Array
) -> None:
    """return = sum of gamma^k * reward[k] for k < steps; discount = gamma^steps, or 0 at an end."""
    for i in range(len(steps)):
        total, factor = 0.0, 1.0
        for k in range(steps[i]):
            total += factor * rewards[i, k]
            factor *= gamma
        returns[i] = total
        discounts[i] = 0 if terminated[i] or steps[i] == 0 else factor
