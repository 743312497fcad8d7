"""Find the rows at which episodes start."""

import numpy as np

from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.runs import FOREVER
from replay_buffer_ros.store.view import View


def episode_starts(view: View, episodes: Rows) -> tuple[Rows, Array]:
    """Return the first row of each of the sorted episodes, and whether that is known.

    Otherwise the episode was evicted, and its row is an estimate that no kept row contradicts.
    An episode that has not begun starts at FOREVER.
    """
    starts, known = np.full(len(episodes), FOREVER), np.zeros(len(episodes), bool)
    begun = int(episodes.searchsorted(view.episodes))
    starts[:begun] = [view.takes.known_starts.get(each, -1) for each in episodes[:begun].tolist()]
    known[:begun] = starts[:begun] >= 0
    if len(missing := np.flatnonzero(starts < 0)):
        starts[missing], known[missing] = _search(view, episodes[missing])
    # Estimates give way to their neighbours. Each episode has a row more than it has transitions.
    ordinals = np.maximum.accumulate(np.where(known, starts - episodes, 0)[:begun])
    ordinals = np.maximum(ordinals, (starts - episodes)[:begun])
    starts[:begun] = np.minimum.accumulate(ordinals[::-1])[::-1] + episodes[:begun]
    return starts, known


def _search(view: View, episodes: Rows) -> tuple[Rows, Array]:
    stored = view.stored
    low, high = np.zeros(len(episodes), np.int64), np.full(len(episodes), stored.size - 1)
    while (low < high).any():
        middle = (low + high) // 2
        is_before = view.read("episode", stored.at(middle)) < episodes
        low, high = (
            np.where(is_before, np.minimum(middle + 1, high), low),
            np.where(is_before, high, middle),
        )
    after, before = stored.at(low), stored.at(np.maximum(low - 1, 0))
    view.check(np.concatenate((before, after)), 0, 0)
    later, start = view.read("episode", after), after - view.read("step", after)
    earlier, end = np.where(low, view.read("episode", before), 0), np.where(low, before + 1, 2)
    earlier_start = np.where(low, before - view.read("step", before), 0)
    # The episodes between are taken to be of one length. Each has at least two rows.
    even = earlier_start + (start - earlier_start) * (
        (episodes - earlier) / np.maximum(later - earlier, 1)
    )
    least, most = end + 2 * (episodes - earlier - 1), start - 2 * (later - episodes)
    most = np.where(episodes == 0, 0, most)
    known = (later == episodes) | (least >= most)
    return np.where(known, most, even.round().astype(np.int64).clip(least, most)), known
