"""Measure how long after the states a topic reports, to suggest its `delay`."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise

from replay_buffer_ros.steps.items import LAST, SECOND

SAME_PACE = 0.85  # of an interval: a topic with a shorter one is faster
_MARGIN = SECOND // 100


def usual_gap(times: Sequence[int]) -> int:
    gaps = sorted(b - a for a, b in pairwise(times))
    return gaps[len(gaps) // 2] if gaps else LAST


def is_stray(lag: int, lead: int, burst: int, least_gap: int = 0) -> bool:
    """Whether what comes `lag` after a state and `lead` before the next is in neither's burst."""
    gap = max(lag + lead, least_gap)
    return min(burst, gap // 3) < lag < LAST and lead > min(burst, gap // 4)


def is_habit(strays: int, messages: int) -> bool:
    """Whether so many are strays that the others may only seem to be in bursts."""
    return strays > max(1, messages // 16)


def lags_of(states: Sequence[int], times: Sequence[int]) -> list[int]:
    """Each report's lag, if they are in order and share no state. Nothing for a stream or timer."""
    found, index, interval = [], len(states), usual_gap(states)
    for time in reversed(times):
        if (index := min(index, bisect_right(states, time)) - 1) < 0:
            break
        found.append(time - states[index])
    slips = not found or max(found) - min(found) > 3 * interval // 2
    return [] if slips or usual_gap(times) < SAME_PACE * interval else found


def delay_for(lags: Sequence[int], interval: int) -> float:
    """In seconds: above the longest lag, but short of the next state's quickest report."""
    margin = min(_MARGIN, max(interval - max(lags) + min(lags), 0) // 2)
    return round((max(lags) + margin) / 1e9, 3)
