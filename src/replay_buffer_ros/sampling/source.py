"""One buffer as a sampler sees it: the newest version, and the tables that kernels need."""

import logging

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.gather.addresses import address_table, column_numbers, copy_column
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.select.episodes import WholeEpisodes
from replay_buffer_ros.store import (
    BUFFER_SHIFT,
    FOREVER,
    Array,
    Filter,
    Population,
    ReplayBuffer,
    Rows,
    Runs,
    Schema,
    Strata,
    View,
)

_NOTHING = {"label.": True}  # no label has an empty name
logger = logging.getLogger(__name__)


class SampledBuffer:
    def __init__(
        self, buffer: ReplayBuffer, number: int, schema: Schema, options: Options, is_absent: bool
    ) -> None:
        """`schema` is that of the batches. For one that is absent, any buffer stands in."""
        self.buffer, self.schema, self.is_absent = buffer, schema, is_absent
        self.tag = number << BUFFER_SHIFT
        self._options, self._numbers = options, column_numbers(schema)
        self.where = options.where_of(number)
        self._filter = Filter(_NOTHING if is_absent else self.where)
        self._warned = False
        self._episodes: WholeEpisodes | None = None
        #: Selectors remember this and not the view, which keeps deleted chunks on the disk.
        self.version = 0
        self.view = view = buffer.view()
        self.addresses = address_table(schema, view.placement)
        self._take_strata(view)
        self._take_population(view)
        if view.reservoir is not None and options.multi_step:
            raise InvalidInputError(
                f"{options.multi_step[0]} needs consecutive steps, but the reservoir in "
                f"{buffer.path} keeps single transitions"
            )

    def refresh(self) -> bool:
        """False if rows were taken back, so that nothing known of them holds."""
        view = self.buffer.view()
        if view is not self.view:
            if view.rewinds != self.view.rewinds:
                return False
            if view.placement is not self.view.placement:
                self.addresses = address_table(self.schema, view.placement)
            self.view = view
            if not self._strata.fits(view):
                self._take_strata(view)
            self._take_population(view)
        return True

    def _take_strata(self, view: View) -> None:
        self._strata = strata = Strata(view, self._filter, self._options.rare_events)
        self.sessions: Rows = np.array(view.facts.sessions, np.int64)
        # With the ring's ends, these bound the steps that a window may reach.
        self.allowed_edges = (Runs.span(0, FOREVER) - strata.excluded).edges
        self.past_edges = (Runs.span(0, FOREVER) - strata.excluded_before).edges
        self.protected_edges = view.incidents.runs.edges

    def _take_population(self, view: View) -> None:
        self.transitions = Population(view, self._strata)
        self.version += 1
        self._population: Population | WholeEpisodes | None = None

    @property
    def population(self) -> Population | WholeEpisodes:
        """What is drawn: transitions, or the first transitions of whole episodes."""
        if self._population is None:
            steps = self.transitions
            if not self._options.relabel:
                steps.check_one_reward("keep one with where={...}, or recompute all with reward_fn")
            self._warn_once(steps)
            if self._options.episodes:
                known = self._episodes
                self._episodes = known.follow(steps) if known else WholeEpisodes(steps)
            self._population = self._episodes or steps
        return self._population

    def _warn_once(self, steps: Population) -> None:
        if steps.only_incidents and not self._warned:
            self._warned = True
            logger.warning(
                "of the steps to sample in %s only incidents are left, so batches overstate them",
                self.buffer.path,
            )

    def ids(self, rows: Rows) -> Rows:
        return self.view.facts.ids(rows) | self.tag

    def read(self, column: str, rows: Rows) -> Array:
        """As `View.read`, but several times quicker for the scattered rows of a batch."""
        if column in self.view.schema.encoded:
            return self.view.read(column, rows)
        field = self.view.schema.columns[column]
        values = np.empty((len(rows), *field.shape), field.dtype)
        out = values.reshape(-1).view(np.uint8)
        copy_column(self.addresses, self._numbers[column], field.nbytes, rows, out)
        return values

    def is_transition(self, rows: Rows) -> Array:
        steps: Array = self.read("step", rows)
        return steps > 0
