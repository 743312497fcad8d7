"""The episodes that are kept from their first step to their last."""

import numpy as np

from replay_buffer_ros.store import ORDINARY, TERMINATED, TRUNCATED, Population, Runs, View


class WholeEpisodes:
    """Stands in for a `Population`, with each episode's first transition as its member."""

    def __init__(self, steps: Population) -> None:
        view = steps.view
        episodes = view.whole_episodes(steps.runs)
        starts, ends = episodes.starts, episodes.ends
        # An episode inside one incident is kept for ever, so it stands only for itself.
        edges = view.incidents.runs.edges
        passed = edges.searchsorted(starts, "right")
        protected = (passed & 1 == 1) & (passed == edges.searchsorted(ends - 1, "right"))
        groups = (starts[~protected], starts[protected], starts[:0])
        self.stratum_rows = tuple(Runs.of_rows(rows) for rows in groups)
        self.counts = tuple(len(rows) for rows in groups)
        self.size = len(starts)
        is_next = (starts <= view.first + 1) & (view.first < ends) & ~protected
        self._strata, self._may_lose_one = steps.strata, bool(is_next.any())
        self._ends = self._ends_of(view)
        self._weigh(steps)

    def _ends_of(self, view: View) -> tuple[int, ...]:
        """While these stay the same, steps come and go only in episodes that are not whole."""
        if not view.end:
            return ()
        has_ended = view.flags(np.array([view.end - 1]))[0] & (TERMINATED | TRUNCATED) != 0
        oldest = view.placement.ring["episode"].item(view.first)
        return view.episodes, view.end * int(has_ended), oldest, view.first * self._may_lose_one

    def follow(self, steps: Population) -> "WholeEpisodes":
        """Finding them reads the whole ring, which most new steps give no reason for."""
        if steps.strata is not self._strata or self._ends_of(steps.view) != self._ends:
            return WholeEpisodes(steps)
        self._weigh(steps)
        return self

    def _weigh(self, steps: Population) -> None:
        self.view = steps.view
        stands_for = steps.represented[ORDINARY] / max(steps.counts[ORDINARY], 1)
        self.represented = (self.counts[ORDINARY] * stands_for, *self.counts[1:])

    def bounds(self, stratum: int) -> tuple[int, int]:
        return 0, self.view.end
