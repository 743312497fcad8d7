"""A sampler's state beside the data: what the buffer node runs for each learner."""

import logging
import time
from collections.abc import Sequence

from numpy.typing import ArrayLike

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import suggest
from replay_buffer_ros.sampling.gather.gatherer import MAX_BATCH_BYTES, Batch, Gatherer, too_large
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.schemas import batch_schema
from replay_buffer_ros.sampling.select.selection import Draw, Selector, checked_priorities
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.sampling.transforms.statistics import RunningStatistics
from replay_buffer_ros.store import MAX_BUFFERS, ReplayBuffer

SAVE_PERIOD_S = 60
logger = logging.getLogger(__name__)


class Engine:
    """Never waits, and is not thread-safe."""

    def __init__(
        self,
        buffers: Sequence[ReplayBuffer | None],
        options: Options,
        name: str | None,
        packing: bool = False,
    ) -> None:
        """With `packing`, encoded frames are left for `Unpacker` to decode."""
        check_count("the number of buffers", len(buffers), 1, MAX_BUFFERS)
        if name is not None:
            check_name("sampler", name)
        self.options = options
        options.check_buffers(len(buffers))
        self._name, self._packing = name, packing
        self._unsaved_since: float | None = None
        self._assemble(buffers)
        known = {event for source in self.sources for event in source.view.facts.events}
        for event in sorted(set(options.rare_events or ()) - known):  # it may still occur
            logger.warning("rare_events: no %r has been recorded; %s", event, suggest(event, known))

    def _assemble(self, buffers: Sequence[ReplayBuffer | None]) -> None:
        """None is a robot that has not been seen yet, and keeps its number free."""
        options, present = self.options, [each for each in buffers if each is not None]
        schema = batch_schema(present, options)
        sources = [
            SampledBuffer(present[0] if each is None else each, n, schema, options, each is None)
            for n, each in enumerate(buffers)
        ]
        self.gatherer = Gatherer(sources, options, self._packing)
        self.selector = Selector(sources, options, self._name)
        self.sources, self._buffers = sources, [*buffers]
        self.sample_bytes = self.gatherer.sample_bytes
        self._statistics = RunningStatistics(sources, options)

    def use(self, buffers: Sequence[ReplayBuffer | None]) -> None:
        """Start again on these, with the same random numbers, priorities and counts."""
        earlier = self.selector
        self._assemble(buffers)
        self.selector.go_on_from(earlier)

    def refresh(self) -> None:
        for source in self.sources:
            if not source.refresh():
                self.use(self._buffers)
                return

    def select(self, batch_size: int, count: int, max_bytes: int = MAX_BATCH_BYTES) -> Draw:
        if (nbytes := batch_size * count * self.sample_bytes) > max_bytes:
            raise too_large(nbytes, max_bytes)
        self.refresh()
        return self.selector.select(batch_size, self.selector.allowed(count))

    def fetch(self, batch_size: int, count: int, max_bytes: int = MAX_BATCH_BYTES) -> Batch:
        batch = self.gatherer.gather(self.select(batch_size, count, max_bytes), max_bytes)
        return batch | self._statistics.arrays() if self.options.normalize else batch

    def statistics(self) -> Batch:
        self.refresh()
        return self._statistics.arrays()

    def update_priorities(self, ids: ArrayLike, priorities: ArrayLike) -> int:
        checked = checked_priorities(ids, priorities)
        self.refresh()
        stale = self.selector.update_priorities(*checked)
        self._unsaved_since = self._unsaved_since or time.monotonic()
        self.save(after_s=SAVE_PERIOD_S)
        return stale

    def save(self, after_s: float = 0) -> None:
        """Save the priorities if a change has waited for that long."""
        if self._unsaved_since is not None and time.monotonic() - self._unsaved_since >= after_s:
            self._unsaved_since = time.monotonic()  # a failure is retried a period later
            self.selector.save()
            self._unsaved_since = None
