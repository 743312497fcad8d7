"""The episodes that are kept from their first step to their last."""

from replay_buffer_ros.store import ORDINARY, Population, Runs


class WholeEpisodes:
    """Stands in for a `Population`, with each episode's first transition as its member."""

    def __init__(self, steps: Population) -> None:
        self.view = view = steps.view
        episodes = view.whole_episodes(steps.runs)
        starts, ends = episodes.starts, episodes.ends
        # An episode inside one incident is kept for ever, so it stands only for itself.
        edges = view.incidents.runs.edges
        passed = edges.searchsorted(starts, "right")
        protected = (passed & 1 == 1) & (passed == edges.searchsorted(ends - 1, "right"))
        groups = (starts[~protected], starts[protected], starts[:0])
        self.stratum_rows = tuple(Runs.of_rows(rows) for rows in groups)
        self.counts = tuple(len(rows) for rows in groups)
        stands_for = steps.represented[ORDINARY] / max(steps.counts[ORDINARY], 1)
        self.represented = (self.counts[ORDINARY] * stands_for, *self.counts[1:])
        self.size = len(starts)

    def bounds(self, stratum: int) -> tuple[int, int]:
        return 0, self.view.end
