"""Notice when batches come from the disk instead of the page cache."""

from resource import RUSAGE_SELF, getrusage
from time import perf_counter

_QUICK_S = 2e-4  # no batch that waited for a disk is quicker


class Paging:
    """Asking the system would slow a small batch, so it is asked only after a slow one."""

    def __init__(self) -> None:
        self.from_disk = False
        self._watching = False
        self._blocks_read = 0
        self._started = 0.0

    def start_batch(self) -> None:
        if self._watching:
            self._blocks_read = getrusage(RUSAGE_SELF).ru_inblock
        self._started = perf_counter()

    def end_batch(self) -> None:
        self.from_disk = self._watching and getrusage(RUSAGE_SELF).ru_inblock > self._blocks_read
        self._watching = self.from_disk or perf_counter() - self._started > _QUICK_S
