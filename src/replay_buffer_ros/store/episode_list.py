"""The figures that `replay-buffer episodes` prints."""

from typing import Any

import numpy as np

from replay_buffer_ros.store.format.schema import TERMINATED, TRUNCATED
from replay_buffer_ros.store.retention.incidents import bits_of
from replay_buffer_ros.store.view import View

_BLOCK = 1 << 18


def list_episodes(view: View) -> list[dict[str, Any]]:
    """Lengths, returns and events are those of the kept steps. `whole` says if that is all."""
    clips = view.clips(view.kept)
    numbers, firsts, owners = np.unique(
        view.read("episode", clips.starts), return_index=True, return_inverse=True
    )
    lasts = clips.ends[np.append(firsts, len(owners))[1:] - 1] - 1
    lengths = np.bincount(owners, clips.ends - clips.starts, len(numbers)).astype(np.int64)
    returns, events = np.zeros(len(numbers)), np.zeros(len(numbers), np.uint32)
    for rows in clips.blocks(_BLOCK):
        owner = owners[clips.starts.searchsorted(rows, "right") - 1]
        np.bitwise_or.at(events, owner, view.events(rows))
        if view.schema.has_reward:
            returns += np.bincount(owner, view.read("reward", rows), len(numbers))
    ends = np.where(lasts + 1 == view.end, "running", "unknown").astype(object)
    for flag, name in ((TRUNCATED, "truncated"), (TERMINATED, "terminated")):
        ends[view.flags(lasts) & flag != 0] = name
    columns = {
        "episode": numbers,
        "take": view.takes.of(numbers),
        "length": lengths,
        "return": returns if view.schema.has_reward else np.full(len(numbers), None),
        "end": ends,
        "whole": (view.read("step", lasts) == lengths) & (ends != "unknown"),
        "start_ns": view.read("stamp_ns", clips.starts[firsts] - 1),
        "events": events,
    }
    table = zip(*(each.tolist() for each in columns.values()), strict=True)
    listed = [dict(zip(columns, row, strict=True)) for row in table]
    for each in listed:
        each["events"] = [view.facts.events[bit] for bit in bits_of(each["events"])]
        each["labels"] = dict(view.takes.labels.get(each["take"], {}))
    return listed
