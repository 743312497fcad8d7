"""The transitions that a sampler or an export may use, and how much each should count.

Incidents are kept for ever and ordinary steps are not. So a protected transition stands for
itself alone, and the ordinary ones that remain stand for all that were ever recorded.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.filters import Filter
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.runs import FOREVER, Runs
from replay_buffer_ros.store.view import View

# Strata. CHOSEN holds the incidents of the classes that a sampler asked to see more often.
ORDINARY, PROTECTED, CHOSEN = STRATA = range(3)


class Strata:
    """Disjoint runs of rows, valid until an incident, a filter or the reservoir changes.

    They ignore the ends of the ring, so that a new step does not invalidate them.
    """

    def __init__(self, view: View, where: Filter, chosen_events: Sequence[str] | None) -> None:
        self._filter, self._rejected = where, where.rejected(view)
        self._basis = self._basis_of(view)
        whole, by_event = self._rejected
        self.excluded = whole.rows | by_event.rows
        #: What came before a step is still its past, though it lacks the event.
        self.excluded_before = whole.rows
        incidents = view.incidents.all
        offset = incidents["episode"] + 1
        # Over all history: the ordinals of the allowed transitions that are not protected.
        self.ordinary_ordinals = (
            Runs.span(0)
            - whole.ordinals
            - Runs.of(incidents["first"] - offset, incidents["end"] - offset)
        )
        # Those of them that pass by their events, which evicted steps can no longer show.
        self.passing_ordinals = self.ordinary_ordinals - by_event.ordinals
        names = view.facts.events
        wanted = sum(1 << bit for bit, name in enumerate(names) if name in (chosen_events or ()))
        picked = incidents[incidents["events"] & (-1 if chosen_events is None else wanted) != 0]
        chosen = Runs.of(picked["first"], picked["end"])
        retained = Runs.span(0) if view.reservoir is None else view.reservoir
        # A draw that meets an episode's first row is repeated, so most rows must be transitions.
        starts = incidents["first"][view.read("step", incidents["first"]) == 1]
        self.ordinary_rows = (
            retained - Runs.of(starts - 1, starts) - view.incidents.runs - whole.rows
        )
        self.runs = (
            self.ordinary_rows - by_event.rows,
            view.incidents.runs - chosen - self.excluded,
            chosen - self.excluded,
        )
        self.by_reward = _rows_by_reward(view)

    def narrow(self, rows: Runs, ordinals: Runs, used: Runs) -> None:
        """Count only one period, given in rows and in ordinals, and use only part of it."""
        ordinary, protected, chosen = self.runs
        self.runs = (ordinary & rows, protected & rows, chosen & rows)
        self.ordinary_rows &= rows
        self.ordinary_ordinals &= ordinals
        self.passing_ordinals &= ordinals
        self.excluded |= Runs.span(0) - used

    def _basis_of(self, view: View) -> tuple[object, ...]:
        facts = view.facts
        return view.incidents, view.reservoir, facts.sessions, facts.events, facts.rewards

    def fits(self, view: View) -> bool:
        is_same = self._filter.rejected(view) is self._rejected
        return is_same and self._basis == self._basis_of(view)


class Population:
    def __init__(self, view: View, strata: Strata) -> None:
        self.view = view
        self.strata = strata
        self.stratum_rows: tuple[Runs, ...] = strata.runs
        ordinary, protected, chosen = strata.runs
        ordinals, passing = strata.ordinary_ordinals, strata.passing_ordinals
        ever, evicted = ordinals.rank(view.recorded), view.recorded - view.in_ring
        if view.reservoir is not None:
            held, candidates = ordinary.size, strata.ordinary_rows.size
        else:
            held = candidates = ever - ordinals.rank(evicted)
            if passing is not ordinals:
                held = passing.rank(view.recorded) - passing.rank(evicted)
        if held < candidates:  # evicted steps are taken to have had the events as often
            ever = round(ever * held / candidates)
        #: Transitions held in each stratum, and how many recorded ones they stand for.
        self.counts = (
            held,
            protected.rank(view.end) if protected else 0,
            chosen.rank(view.end) if chosen else 0,
        )
        self.represented = (ever if held else 0, *self.counts[1:])
        self.size = sum(self.counts)
        #: Whether every ordinary step has been evicted, so that no weight can undo the bias.
        self.only_incidents = bool(self.size and ever and not held)

    @classmethod
    def of(cls, view: View, where: Mapping[str, Any] | None = None) -> "Population":
        return cls(view, Strata(view, Filter(where or {}), None))

    def bounds(self, stratum: int) -> tuple[int, int]:
        """The rows within which a stratum's runs are kept."""
        in_ring = stratum == ORDINARY and self.view.reservoir is None
        return self.view.first + 1 if in_ring else 0, self.view.end

    @cached_property
    def runs(self) -> Runs:
        """Every row that may be used, including episodes' first rows that lie between them."""
        return self.view.kept - self.strata.excluded

    def inclusion_weights(self, rows: Rows) -> Array:
        """Weights with mean 1 under which the kept transitions look like all recorded ones."""
        scale = self.size / max(sum(self.represented), 1)
        ordinary = scale * self.represented[ORDINARY] / max(self.counts[ORDINARY], 1)
        return np.where(self.view.incidents.runs.contains(rows), scale, ordinary)

    def check_one_reward(self, remedy: str) -> None:
        by_reward = self.strata.by_reward
        if len(by_reward) > 1 and self.view.schema.has_reward:
            present = [name for name, rows in by_reward.items() if self._holds_any(rows)]
            if len(present) > 1:
                raise InvalidInputError(
                    f"the buffer holds rewards of {len(present)} definitions "
                    f"({'; '.join(present)}); {remedy}"
                )

    def _holds_any(self, rows: Runs) -> bool:
        return next(self.view.transitions(rows & self.runs, 2), None) is not None


def _rows_by_reward(view: View) -> dict[str, Runs]:
    found: dict[str, list[tuple[int, int]]] = {}
    for (start, name), (end, _) in pairwise([*view.facts.rewards, (FOREVER, "")]):
        found.setdefault(name, []).append((start, end))
    return {name: Runs.of(*np.array(ranges).T) for name, ranges in found.items()}
