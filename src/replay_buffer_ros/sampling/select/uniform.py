"""Draw transitions uniformly within their strata."""

import numpy as np

from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.sampling.gather.addresses import FLAGS, address
from replay_buffer_ros.sampling.native import count_up_to, kernel, load_uint8, random_fraction
from replay_buffer_ros.sampling.select.episodes import WholeEpisodes
from replay_buffer_ros.sampling.select.strata import choose_strata
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import FIRST, FOREVER, ROW_BITS, SESSION_BITS, Array, Population, Rows

# At least half of all rows are transitions, so only damaged flags could use these up.
_MAX_ROUNDS = 200


class UniformSelector:
    def __init__(self, source: SampledBuffer) -> None:
        self._source = source
        self._version = 0
        self._stratum_rows: object = None
        self._windows = np.zeros((3, 2), np.int64)
        self._masses = np.zeros(3)

    def _follow(self, population: Population | WholeEpisodes) -> None:
        strata = population.stratum_rows
        if strata is not self._stratum_rows:
            # All strata's runs in one list. The ordinary ones go last, being endless.
            order = [*strata[1:], strata[0]]
            bases = np.cumsum([0] + [runs.size for runs in order[:-1]]).tolist()
            self._ranks = np.concatenate(
                [base + runs.ranks[:-1] for base, runs in zip(bases, order, strict=True)]
            )
            self._offsets = np.concatenate([runs.starts for runs in order]) - self._ranks
            self._bases, self._stratum_rows = [bases[-1], *bases[:-1]], strata
        for stratum, count in enumerate(population.counts):
            if count:
                low, high = map(strata[stratum].rank, population.bounds(stratum))
                self._windows[stratum] = self._bases[stratum] + low, high - low
        view = population.view
        self._ring_first = view.first if view.reservoir is None else FOREVER
        self._version = self._source.version
        self._masses[:] = population.represented

    def draw(
        self, state: Array, rare_fraction: float, beta: float, ids: Rows, weights: Array
    ) -> None:
        source = self._source
        if source.version != self._version:
            self._follow(source.population)
        unfilled = _draw(
            source.addresses, self._ring_first, self._ranks, self._offsets, self._windows,
            self._masses, rare_fraction, source.sessions, source.tag, state, ids, weights,
        )  # fmt: skip
        if unfilled:
            raise DamagedBufferError(f"the flags in {source.buffer.path} are damaged; run verify")


@kernel
def _draw(
    addresses: Array,
    ring_first: int,
    ranks: Rows,
    offsets: Rows,
    windows: Rows,
    masses: Array,
    rare_fraction: float,
    sessions: Rows,
    tag: int,
    state: Array,
    ids: Rows,
    weights: Array,
) -> int:
    """Fill `ids`, and return how many could not be.

    `windows` gives each stratum's first rank and its number of rows.
    """
    strata = choose_strata(masses, rare_fraction, state, weights)
    pending = np.arange(len(ids))
    count = len(ids)
    for _ in range(_MAX_ROUNDS):
        if not count:
            break
        for slot in pending[:count]:
            stratum = strata[slot]
            rank = windows[stratum, 0] + int(random_fraction(state) * windows[stratum, 1])
            ids[slot] = rank + offsets[count_up_to(ranks, rank) - 1]
        # An episode's first row is no transition, so it is drawn again. Checking in a loop of
        # its own lets the cache misses overlap.
        rejected = 0
        for slot in pending[:count]:
            row = ids[slot]
            pending[rejected] = slot
            if row > ring_first:
                rejected += load_uint8(address(addresses, FLAGS, row)) & FIRST
        count = rejected
    for slot in range(len(ids)):
        session = (count_up_to(sessions, ids[slot]) - 1) % (1 << SESSION_BITS)
        ids[slot] |= session << ROW_BITS | tag
    return count
