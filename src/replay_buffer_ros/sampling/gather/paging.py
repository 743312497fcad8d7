"""Notice when the buffers do not stay in the page cache.

A page fault reads far around its page. That is the quickest way to fill a cold cache, but if the
cache cannot keep the data, most of each read is wasted, for ever.
"""

from collections.abc import Sequence
from resource import RUSAGE_SELF, getrusage
from time import perf_counter

from replay_buffer_ros.memory import memory_bytes
from replay_buffer_ros.sampling.source import SampledBuffer

_QUICK_S = 2e-4  # no batch that waited for a disk is quicker
_BLOCK_BYTES = 512


class Paging:
    """Asking the system would slow a small batch, so it is asked only after a slow one."""

    def __init__(self, sources: Sequence[SampledBuffer]) -> None:
        self.from_disk = False
        self._sources = sources
        self._watching = False
        self._bytes_read = 0
        self._blocks_before = 0
        self._started = 0.0

    def start_batch(self) -> None:
        if self._watching:
            self._blocks_before = getrusage(RUSAGE_SELF).ru_inblock
        self._started = perf_counter()

    def end_batch(self) -> None:
        blocks = getrusage(RUSAGE_SELF).ru_inblock - self._blocks_before if self._watching else 0
        self._bytes_read += blocks * _BLOCK_BYTES
        self.from_disk = blocks > 0 and self._outgrows_cache()
        self._watching = blocks > 0 or perf_counter() - self._started > _QUICK_S

    def _outgrows_cache(self) -> bool:
        """Having read more than all of it is the sign of a container's limit, or a busy host."""
        size = sum(each.view.size * each.view.schema.column_bytes for each in self._sources)
        return size > memory_bytes() // 2 or self._bytes_read > size
