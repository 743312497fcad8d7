"""The figures that `replay-buffer info` prints."""

from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import Any

import numpy as np

from replay_buffer_ros.store.retention.incidents import bits_of
from replay_buffer_ros.store.view import View

_NS_PER_HOUR = 3600e9


def summarise(view: View) -> dict[str, Any]:
    facts, incidents = view.facts, view.incidents
    masks, sizes = np.unique(incidents.all["events"], return_counts=True)
    episodes, duration_ns = _episodes_and_duration(view)
    dropped: Counter[str] = Counter()
    for note in facts.notes:
        dropped.update(note["content"].get("dropped", {}))
    return {
        "transitions": view.size,
        "episodes": episodes,
        "incidents": len(incidents.all),
        "protected_transitions": view.protected.size,
        "recorded_transitions": view.recorded,
        "discarded_episodes": view.takes.discarded.size,
        "incidents_by_event": _by_event(view, zip(masks.tolist(), sizes.tolist(), strict=True)),
        "evicted_incidents_by_event": _by_event(view, incidents.evicted.items()),
        "dropped_steps": dict(dropped),
        "robot_hours": duration_ns / _NS_PER_HOUR,
        "schema": view.schema.to_json(),
        "provenance": [
            {"transitions": sum(count for _, count in same), "values": dict(values)}
            for values, same in groupby(view.provenance_counts(), lambda each: each[0])
        ],
    }


def _by_event(view: View, counts: Iterable[tuple[int, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for mask, count in counts:
        totals.update({view.facts.events[bit]: count for bit in bits_of(mask)})
    return dict(totals)


def _episodes_and_duration(view: View) -> tuple[int, int]:
    """Count the episodes with a kept transition, and add up the time that those span."""
    pieces = view.clips(view.kept)
    duration = view.read("stamp_ns", pieces.ends - 1) - view.read("stamp_ns", pieces.starts - 1)
    return len(np.unique(view.read("episode", pieces.starts))), int(duration.sum())
