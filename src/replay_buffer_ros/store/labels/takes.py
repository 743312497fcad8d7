"""Which episodes make up each take, and what its labels now are."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from replay_buffer_ros.store.format.field import Rows
from replay_buffer_ros.store.format.journal import Facts, Record
from replay_buffer_ros.store.runs import FOREVER, Runs

DISCARD = "discard"


class Takes:
    """A take is named by its first episode. This is the same object until something changes."""

    def __init__(self, records: tuple[Record, ...], facts: Facts) -> None:
        self.records = records
        self._facts = facts

    def is_current(self, records: tuple[Record, ...], facts: Facts) -> bool:
        ours = self._facts
        return (records, facts.resumed, facts.discarded, facts.sessions) == (
            self.records, ours.resumed, ours.discarded, ours.sessions,
        )  # fmt: skip

    @cached_property
    def _resumed(self) -> Runs:
        return Runs.of_rows(np.array([episode for episode, _ in self._facts.resumed], np.int64))

    def of(self, episodes: Rows) -> Rows:
        """The take of each episode."""
        edges = self._resumed.edges
        if not len(edges):
            return episodes
        passed = edges.searchsorted(episodes, "right")
        return np.where(passed & 1, edges[passed - 1] - 1, episodes)

    def episodes(self, takes: Iterable[int]) -> Runs:
        firsts, edges = np.fromiter(takes, np.int64), np.append(self._resumed.edges, 0)
        passed = edges[:-1].searchsorted(firsts + 1, "right")
        return Runs.of(firsts, np.where(passed & 1, edges[passed], firsts + 1))

    def _lasting(self, record: Record, episode: int) -> bool:
        """After a power loss, another run may have given the number to another episode."""
        later = self._facts.session_episodes[record["sessions"] :]
        return episode < min(later[:1], default=FOREVER)

    @cached_property
    def labels(self) -> Mapping[int, Mapping[str, Any]]:
        """By take. A discard by the recorder counts as a label that was given at that time."""
        discarded = np.array([each["episode"] for each in self._facts.discarded], np.int64)
        changes = [
            (n, 1, [take], {DISCARD: True}) for n, take in enumerate(self.of(discarded).tolist())
        ]
        for each in self.records:
            takes = self.of(np.array(each["takes"], np.int64)).tolist()
            lasting = [take for take in takes if self._lasting(each, take)]
            changes.append((each["discards"], 0, lasting, each["values"]))
        labels: dict[int, dict[str, Any]] = {}
        for *_, takes, values in sorted(changes, key=lambda change: change[:2]):
            for take in takes:
                merged = labels.get(take, {}) | values
                labels[take] = {key: value for key, value in merged.items() if value is not None}
        return labels

    @cached_property
    def keys(self) -> frozenset[str]:
        return frozenset(key for each in self.records for key in each["values"])

    @cached_property
    def discarded(self) -> Runs:
        """Episodes."""
        return self.episodes(take for take, values in self.labels.items() if values.get(DISCARD))

    @cached_property
    def known_starts(self) -> Mapping[int, int]:
        """The first rows of some episodes, which may have been evicted since."""
        starts = dict(self._facts.resumed)
        for each in self._facts.discarded:
            starts |= {each["episode"]: each["first"] - 1, each["episode"] + 1: each["at"]}
        for each in self.records:
            starts |= {e: row for e, row in each["starts"] if self._lasting(each, e)}
        return starts
