"""Which transitions an export takes, and which of their episodes are held out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from replay_buffer_ros.checks import check_count, check_number
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store import (
    Array,
    Rows,
    Runs,
    View,
    check_where,
    episode_runs,
    plain_json,
    random_keys,
)

_SCAN_ROWS = 1 << 18


@dataclass(frozen=True)
class Selection:
    """A transition is exported if it passes every filter that is given.

    Args:
        episodes: Episode numbers, and ranges of them.
        events: Takes the steps with one of these events, and the incidents around them.
        where: As for `Sampler`: provenance, labels, `episode` and `event.<name>`.
        since_ns: The earliest `stamp_ns`.
        until_ns: The first `stamp_ns` that is left out.
        validation: The share of episodes that the split holds out.
        seed: Decides which episodes those are.
        mixed_rewards: Allow rewards of different definitions in one export.
    """

    episodes: Sequence[int | range | str] | None = None
    events: Sequence[str] = ()
    where: Mapping[str, Any] = field(default_factory=dict)
    since_ns: int | None = None
    until_ns: int | None = None
    validation: float = 0.0
    seed: int = 0
    mixed_rewards: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.events, str):
            raise InvalidInputError(f"events must be a list of names, such as [{self.events!r}]")
        check_number("validation", self.validation, 0, 1)
        check_count("seed", self.seed)
        for name, stamp in (("since_ns", self.since_ns), ("until_ns", self.until_ns)):
            if not isinstance(stamp, Real | None):
                raise InvalidInputError(f"{name} must be a number of nanoseconds, not {stamp!r}")
        if self.since_ns is not None and self.until_ns is not None:
            check_count(
                "until_ns, to be after since_ns,", self.until_ns, self.since_ns + 1, 1 << 63
            )
        self.to_json()  # checks the rest

    def to_json(self) -> dict[str, Any]:
        spans = None if self.episodes is None else self._episodes().edges.reshape(-1, 2)
        return plain_json(
            "the selection", asdict(self) | {"episodes": spans, "where": check_where(self.where)}
        )

    def _episodes(self) -> Runs:
        return episode_runs(() if self.episodes is None else self.episodes)

    def in_period(self, view: View, clips: Runs) -> Runs:
        """The part of `clips` that passes the filters on episodes and time."""
        if self.episodes is not None:
            wanted = self._episodes().contains(view.read("episode", clips.starts))
            clips = Runs.of(clips.starts[wanted], clips.ends[wanted])
        # Stamps are compared one by one, because a clock may have jumped back.
        if (since := self.since_ns) is not None:
            clips = _passing(clips, lambda rows: view.read("stamp_ns", rows) >= since)
        if (until := self.until_ns) is not None:
            clips = _passing(clips, lambda rows: view.read("stamp_ns", rows) < until)
        return clips

    def around_events(self, view: View, clips: Runs) -> Runs:
        if not self.events:
            return clips
        bits = sum(1 << bit for bit, name in enumerate(view.facts.events) if name in self.events)
        incidents = view.incidents.all[view.incidents.all["events"] & bits != 0]
        flagged = _passing(clips, lambda rows: view.events(rows) & bits != 0)
        return flagged | (clips & Runs.of(incidents["first"], incidents["end"]))

    def held_out(self, buffer_id: str, episodes: Rows) -> Array:
        """A hash decides, so an episode stays on its side however the buffer grows."""
        keys = random_keys(xxh3_64_intdigest(buffer_id.encode(), self.seed) >> 2, episodes)
        held_out: Array = (keys >> np.uint64(11)) < self.validation * 2.0**53
        return held_out


def _passing(runs: Runs, test: Callable[[Rows], Array]) -> Runs:
    edges = [np.empty(0, np.int64)]
    for rows in runs.blocks(_SCAN_ROWS):
        passed = rows[test(rows)]
        edges.append(Runs.of(passed, passed + 1).edges)
    return Runs.of(*np.concatenate(edges).reshape(-1, 2).T)
