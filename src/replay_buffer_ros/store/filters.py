"""Which stretches of the log `where` and discards leave out."""

from array import array
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.store.described import LABEL, PROVENANCE, Key
from replay_buffer_ros.store.format.field import Rows
from replay_buffer_ros.store.format.journal import Facts, Provenance
from replay_buffer_ros.store.labels.extents import episode_starts
from replay_buffer_ros.store.labels.giving import episode_runs
from replay_buffer_ros.store.runs import FOREVER, Runs
from replay_buffer_ros.store.view import View

EPISODE, EVENT = "episode", "event."


class Stretches(NamedTuple):
    """The same steps in rows, and in ordinals: rows without the episodes' first ones."""

    rows: Runs = Runs()
    ordinals: Runs = Runs()

    @classmethod
    def between(cls, turns: "Rows | array[int]") -> "Stretches":
        """From the row and the ordinal of each start and end in turn. The last may stay open."""
        edges = np.append(np.array(turns, np.int64), np.full(np.size(turns) % 4, FOREVER))
        return cls(*(Runs.of(*edges.reshape(-1, 4).T[at::2]) for at in (0, 1)))

    def __or__(self, other: "Stretches") -> "Stretches":
        return Stretches(self.rows | other.rows, self.ordinals | other.ordinals)

    def __sub__(self, other: "Stretches") -> "Stretches":
        return Stretches(self.rows - other.rows, self.ordinals - other.ordinals)


class Rejected(NamedTuple):
    whole: Stretches  # known over all history, and closed to every window
    by_event: Stretches  # known only for kept rows


def check_where(where: Mapping[str, Any]) -> dict[str, Any]:
    """Return it as JSON can carry it."""
    checked = dict(where)
    if EPISODE in where:
        spans = episode_runs(where[EPISODE]).edges.reshape(-1, 2).tolist()
        checked[EPISODE] = [f"{first}-{end - 1}" for first, end in spans]
    for key in (each for each in where if each.startswith(EVENT)):
        listed = where[key] if isinstance(where[key], list | tuple) else [where[key]]
        if (said := {*map(_spelling, listed)}) not in ({"true"}, {"false"}, {"1"}, {"0"}):
            raise InvalidInputError(f"where {key} must be true or false, not {where[key]!r}")
        checked[key] = said <= {"true", "1"}
    return checked


def check_known(where: Iterable[str], known: set[str]) -> None:
    """Catch a misspelt key, which would match nothing. `known` comes from `filter_keys`."""
    for key in (each for each in where if each not in known and not each.startswith(LABEL)):
        what = "" if key.startswith(EVENT) else "provenance or label "
        hint = suggest(key, (each for each in known if not each.startswith(PROVENANCE)))
        raise InvalidInputError(f"no transition has {what}{key!r}; {hint}")


def filter_keys(view: View) -> set[str]:
    provenance = view.facts.provenance_keys
    prefixed = [*(EVENT + n for n in view.facts.events), *(PROVENANCE + n for n in provenance)]
    return {EPISODE, *prefixed, *view.takes.keys, *provenance}


def _matches(value: object, wanted: Any) -> bool:
    """Whether it is the wanted value, or one of a list of them. 3 matches "3"."""
    choices = wanted if isinstance(wanted, list | tuple) else [wanted]
    return value == wanted or _spelling(value) in map(_spelling, choices)


def _spelling(value: object) -> str:
    text = str(value)
    return text.lower() if text in ("True", "False") else text  # as YAML and exports have them


class Filter:
    """Follows a buffer, and reads each record and row once."""

    def __init__(self, where: Mapping[str, Any]) -> None:
        where = check_where(where)
        values = {
            Key.parse(k): v for k, v in where.items() if not (k == EPISODE or k.startswith(EVENT))
        }
        self._values = {key: _ByProvenance(key, wanted) for key, wanted in values.items()}
        self._episodes = _ByEpisode(where, values)
        self._events = _ByEvent({k: v for k, v in where.items() if k.startswith(EVENT)})
        self._rejected = Rejected(Stretches(), Stretches())

    def rejected(self, view: View) -> Rejected:
        """The same object until it changes."""
        changed = self._episodes.follow(view) | self._events.follow(view)
        for each in self._values.values():
            changed |= each.follow(view.facts)
        if changed:
            whole, *labelled = self._episodes.stretches
            for provenance, covered in zip(self._values.values(), labelled, strict=True):
                whole |= Stretches.between(provenance.turns) - covered
            self._rejected = Rejected(whole, Stretches.between(self._events.turns))
        return self._rejected


class _ByProvenance:
    def __init__(self, key: Key, wanted: Any) -> None:
        self.turns = array("q")  # the row and the ordinal at which the verdict changes
        self._key, self._wanted = key, wanted
        self._read, self._last = 0, Provenance(0, 0, {})

    def follow(self, facts: Facts) -> bool:
        turns, known = self.turns, len(self.turns)
        if self._read and facts.provenance_from(self._read - 1)[:1] != [self._last]:
            del turns[:]  # a power loss took records back
            self._read, known = 0, -1
        for record in facts.provenance_from(self._read):
            value = record.values.get(self._key.name) if self._key.in_provenance else None
            if _matches(value, self._wanted) == bool(len(turns) % 4):
                turns.extend((record.row, record.transitions))
            self._last = record
        self._read = facts.provenance_count
        return len(turns) != known


class _ByEpisode:
    """`stretches` has the rejected episodes, then for each key those that have it as a label."""

    def __init__(self, where: Mapping[str, Any], values: Mapping[Key, Any]) -> None:
        self._values, self._by_number = values, EPISODE in where
        wanted = episode_runs(where[EPISODE]) if EPISODE in where else Runs.span(0)
        self._unwanted = Runs.span(0) - wanted
        self.stretches = [Stretches()] * (1 + len(values))
        self._takes: object = None
        self._next_edge = 0  # an episode that bounds a stretch, and has not begun

    def follow(self, view: View) -> bool:
        takes = view.takes
        if takes is self._takes and view.episodes <= self._next_edge:
            return False
        if self._by_number and EPISODE in view.facts.provenance_keys:
            raise InvalidInputError(
                f"where {EPISODE} could mean the provenance of that name; for that, write "
                f"{PROVENANCE}{EPISODE}"
            )
        rejected, labelled = self._unwanted | takes.discarded, []
        for key, wanted in self._values.items():
            having = {
                t: each[key.name]
                for t, each in takes.labels.items()
                if key.in_labels and key.name in each
            }
            rejected |= takes.episodes(
                t for t, each in having.items() if not _matches(each, wanted)
            )
            labelled.append(takes.episodes(having))
        edges = np.unique(np.concatenate([each.edges for each in (rejected, *labelled)]))
        starts, _ = episode_starts(view, edges)
        turns = np.column_stack((starts, np.where(starts < FOREVER, starts - edges, FOREVER)))
        old, self.stretches = (
            self.stretches,
            [
                Stretches.between(turns[edges.searchsorted(each.edges)])
                for each in (rejected, *labelled)
            ],
        )
        self._takes, self._next_edge = (
            takes,
            int(edges[edges >= view.episodes].min(initial=FOREVER)),
        )
        pairs = zip(old, self.stretches, strict=True)
        return any(not np.array_equal(a.rows.edges, b.rows.edges) for a, b in pairs)


class _ByEvent:
    def __init__(self, where: Mapping[str, Any]) -> None:
        self.turns = array("q")
        self._wanted = {key.removeprefix(EVENT): wanted for key, wanted in where.items()}
        self._basis: object = None
        self._end = 0

    def follow(self, view: View) -> bool:
        if not self._wanted:
            return False
        facts, turns, known = view.facts, self.turns, len(self.turns)
        if self._basis != (
            basis := (len(facts.marks.rows), facts.sessions)
        ):  # these change the past
            del turns[:]
            self._basis, self._end, known = basis, 0, -1
        if self._end == view.end:
            return len(turns) != known
        masks = {name: 1 << bit for bit, name in enumerate(facts.events)}
        is_behind = self._end < view.placement.stored_from
        unread = (
            view.stored - Runs.span(0, self._end) if is_behind else Runs.span(self._end, view.end)
        )
        for rows in view.transitions(unread):
            events, refused = view.events(rows), np.zeros(len(rows), bool)
            for name, wanted in self._wanted.items():
                refused |= (events & masks.get(name, 0) != 0) != wanted
            at = rows[refused != np.append(bool(len(turns) % 4), refused[:-1])]
            # An episode's first row goes with its first step, or a draw might find only those.
            starts = at - (view.read("step", at) == 1)
            turns.extend(
                np.column_stack((starts, at - view.read("episode", at) - 1)).ravel().tolist()
            )
        self._end = view.end
        return len(turns) != known
