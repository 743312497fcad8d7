"""The takes and labels of a repaired buffer, whose episodes may have other numbers."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.store.format.journal import Facts, Record
from replay_buffer_ros.store.format.layout import LABELS
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.labels.file import parse_labels
from replay_buffer_ros.store.labels.takes import Takes
from replay_buffer_ros.store.repair.history import History
from replay_buffer_ros.store.repair.selection import Saved


class MovedLabels(NamedTuple):
    resumed: list[Record]  # for the journal, still without their place in it
    labels: list[Record]  # with the recorder's discards among them
    is_whole: bool


def moved_labels(root: Path, manifest: Manifest, history: History, saved: Saved) -> MovedLabels:
    found: list[Record | None] = [None] * (manifest.version > 1)
    with suppress(OSError):
        found = parse_labels((root / LABELS).read_bytes())
    takes = Takes(tuple(filter(None, found)), _facts(history))
    old, new = saved.old[saved.is_transition], saved.new[saved.is_transition]
    firsts = np.flatnonzero(np.diff(new["episode"], prepend=-1))
    # Episodes before the ring keep their numbers, also those that are gone.
    unchanged = int(saved.new["episode"][saved.in_rare])
    starts = {e: row for e, row in takes.known_starts.items() if e <= unchanged}
    resumed = {e: row for e, row in _facts(history).resumed if e <= unchanged}
    renamed = {take: take for take in takes.labels if take <= unchanged}
    previous = int(takes.of(np.array([unchanged]))[0])
    for take, row in zip(takes.of(old["episode"][firsts]).tolist(), new[firsts], strict=True):
        if (episode := int(row["episode"])) > unchanged:
            if take == previous:
                resumed[episode] = int(row["row"] - row["step"])
            renamed.setdefault(take, episode)
            previous = take
    alike: dict[str, list[int]] = defaultdict(list)
    for take in sorted(takes.labels.keys() & renamed.keys()):
        alike[repr(takes.labels[take])].append(take)
    labels: list[dict[str, Any]] = [
        {
            "takes": [renamed[take] for take in group], "values": takes.labels[group[0]],
            "starts": [] if number else sorted(starts.items()), "sessions": len(history.sessions),
            "discards": 0,
        }
        for number, group in enumerate(alike.values())
    ]  # fmt: skip
    records = [{"kind": "take", "episode": e, "first": row} for e, row in resumed.items()]
    return MovedLabels(records, labels, None not in found)


def _facts(history: History) -> Facts:
    """As far as takes need them. Labels count sessions, so a lost one keeps its number."""
    sessions = [history.sessions.get(n, -1) for n in range(max(history.sessions, default=-1) + 1)]
    records = [
        {"kind": "session", "at": row, "transitions": history.transitions_at[row]}
        if row in history.transitions_at
        else {"kind": "session", "at": 1 << 62, "transitions": 0}
        for row in sessions
    ]
    return Facts().after([*records, *history.others])
