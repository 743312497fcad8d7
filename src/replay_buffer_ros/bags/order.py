"""Put a bag's messages in the order in which they were published."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator

import numpy as np

from replay_buffer_ros.store import Array

RESET_NS = 250_000_000  # a topic's time that goes back by more is on a clock that was reset
_LONGEST_LAG_NS = 2_000_000_000
_OTHER_HOST_NS = 250_000_000  # a least lag above this is a clock's offset
_OTHER_CLOCK_NS = 60_000_000_000
_RECENT = 100


def clock_runs(entries: Array) -> list[Array]:
    """Cut entries where the clock was reset, and sort each part by time.

    Time also goes back between topics that were written one after another, but not within one.
    """
    times, by_channel = entries["time"], entries["channel"].argsort(kind="stable")
    goes_back = (np.diff(times[by_channel]) < -RESET_NS) & (
        np.diff(entries["channel"][by_channel]) == 0
    )
    drops = np.append(0, np.flatnonzero(np.diff(times) < -RESET_NS) + 1)
    cuts = np.unique(drops[drops.searchsorted(by_channel[1:][goes_back], "right") - 1])
    return [run[run["time"].argsort(kind="stable")] for run in np.split(entries, cuts) if len(run)]


def by_publish_time(
    logged: Iterable[tuple[int, str, tuple[int, bytes]]],
) -> Iterator[tuple[int, str, bytes]]:
    """Take each message's log time, topic, publish time and bytes, in the order of the first."""
    waiting: list[tuple[int, int, str, bytes]] = []
    lags: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=_RECENT))
    for number, (time, topic, (published, data)) in enumerate(logged):
        lag = time - published if published else 0
        if not (lag or waiting):
            yield time, topic, data
            continue
        if lag and abs(lag) < _OTHER_CLOCK_NS:
            (recent := lags[topic]).append(lag)
            least = min(recent)
            lag = min(lag - least * (not 0 <= least <= _OTHER_HOST_NS), _LONGEST_LAG_NS)
        else:
            lag = 0
        heapq.heappush(waiting, (time - lag, number, topic, data))
        while waiting[0][0] < time - _LONGEST_LAG_NS:
            first = heapq.heappop(waiting)
            yield first[0], first[2], first[3]
    yield from ((time, topic, data) for time, _, topic, data in sorted(waiting))
