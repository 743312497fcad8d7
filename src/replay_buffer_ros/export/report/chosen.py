"""The episodes that were asked for, each from start to end."""

from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.report.clips import Clip, draw_clip, rising
from replay_buffer_ros.export.report.signals import Signals
from replay_buffer_ros.store import Rows, Runs, View, list_episodes

MAX_EPISODES = 100
_MAX_STEPS, _MAX_CLIPS, _FRAMES, _MAX_EVENTS = 1000, 5, 14, 50


class Chosen(NamedTuple):
    listed: dict[str, Any]  # as `replay-buffer episodes` has it
    clips: list[Clip]
    drawn: int  # steps


def chosen_episodes(view: View, signals: Signals, wanted: Runs) -> list[Chosen]:
    if not wanted:
        return []
    listed = [each for each in list_episodes(view) if wanted.contains(np.array(each["episode"]))]
    if len(listed) > MAX_EPISODES:
        raise InvalidInputError(
            f"a report shows at most {MAX_EPISODES} episodes, not {len(listed)}"
        )
    numbers = np.array([each["episode"] for each in listed], np.int64)
    if len(
        absent := np.flatnonzero(
            numbers.searchsorted(wanted.starts) == numbers.searchsorted(wanted.ends)
        )
    ):
        raise InvalidInputError(
            f"no step of episode {wanted.starts[absent[0]]} is kept; see `replay-buffer episodes`"
        )
    clips = view.clips(view.kept)
    owners, found = view.read("episode", clips.starts), []
    for each in listed:
        spans = clips.edges.reshape(-1, 2)[owners == each["episode"]][-_MAX_CLIPS:].tolist()
        rows = [_drawn_rows(view, start, end) for start, end in spans]
        drawn = [_draw(view, signals, at) for at in rows]
        found.append(Chosen(each, drawn, sum(len(at) - 1 for at in rows)))
    return found


def _drawn_rows(view: View, start: int, end: int) -> Rows:
    """Evenly spaced ones, and those whose reward stands out, since it may be sparse."""
    rows = _spread(start - 1, end - 1, _MAX_STEPS + 1)
    if not view.schema.has_reward:
        return rows
    rewards = view.read("reward", np.arange(start, end)).astype(float)
    unusual = np.abs(rewards - np.median(rewards)).argsort()[-_MAX_EVENTS:]
    return np.union1d(rows, start + unusual)


def _spread(first: int, last: int, most: int) -> Rows:
    return np.unique(np.linspace(first, last, most).round().astype(np.int64))


def _draw(view: View, signals: Signals, rows: Rows) -> Clip:
    steps = np.arange(rows[0] + 1, rows[-1] + 1)
    origin = int(steps[0] - view.read("step", steps[:1])[0])
    events = steps[rising(view, steps) != 0][:_MAX_EVENTS]
    return draw_clip(view, signals, rows, _spread(rows[0], rows[-1], _FRAMES), origin, events)
