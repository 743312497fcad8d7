"""Make a writer's state durable, and delete what a commit has made unnecessary."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from replay_buffer_ros import files
from replay_buffer_ros.errors import DiskFullError
from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.format.layout import incident_columns
from replay_buffer_ros.store.format.manifest import Manifest, Regions, Span
from replay_buffer_ros.store.format.tail import Ends, TailWriter
from replay_buffer_ros.store.log import Log
from replay_buffer_ros.store.retention.archive import archive, archive_limit, frees_a_chunk
from replay_buffer_ros.store.retention.budget import rows_within_budget, stored_bytes
from replay_buffer_ros.store.retention.incidents import INCIDENT
from replay_buffer_ros.store.retention.reserve import DOCUMENTS_BYTES, keep_reserve, release_reserve
from replay_buffer_ros.store.retention.reservoir import NO_THRESHOLD
from replay_buffer_ros.store.runs import FOREVER
from replay_buffer_ros.store.tables.table import Table

PERIOD_S = 0.5
CHECKPOINT_S = 60
logger = logging.getLogger(__name__)


class Committer:
    """Commits and tidies on two threads, so that a long copy never delays a commit."""

    def __init__(self, log: Log, state_lock: threading.RLock) -> None:
        self.failure: BaseException | None = None
        self.over_budget = self._spent_reserve = False
        self._log = log
        self._state_lock = state_lock
        self._commit_lock = threading.Lock()
        self._tidy_lock = threading.Lock()
        self._tidied: object = None
        self._stopping = threading.Event()
        self._tail = TailWriter(log.root, log.tables, log.manifest)
        self._checkpoint_time = time.monotonic()
        self._reported = log.manifest
        self.threads = [
            threading.Thread(target=self._repeat, args=(job,), name=f"replay-{name}", daemon=True)
            for name, job in (("commit", self.commit), ("tidy", self.tidy_if_worth_it))
        ]

    def start(self) -> None:
        for thread in self.threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self.threads:
            if thread.is_alive():
                thread.join()

    def _repeat(self, job: Callable[[], None]) -> None:
        full = False
        while not self._stopping.wait(PERIOD_S) and self.failure is None:
            try:
                job()
                full = False
            except DiskFullError as error:
                if not full:
                    logger.warning("%s; every stored step is safe, and this is retried", error)
                full = True
            except Exception as error:
                logger.error("cannot commit %s: %s", self._log.root, error)
                self.failure = error

    @contextmanager
    def _remembering_failure(self) -> Iterator[None]:
        """After a failed fsync the kernel may drop the pages, and a retry would not tell."""
        try:
            yield
        except OSError as error:
            if not isinstance(error, DiskFullError):
                self.failure = error
            raise

    def commit(self) -> None:
        """Make what was written durable, with as few bytes as will do."""
        log, tail = self._log, self._tail
        with self._commit_lock, self._remembering_failure():
            with self._state_lock:
                if self.failure is not None:
                    return
                old, new = log.manifest, log.as_manifest()
            self._report_evictions(new)
            is_due = time.monotonic() - self._checkpoint_time > CHECKPOINT_S
            if not is_due and _follows_from_the_rows(old, new):
                with suppress(DiskFullError):
                    if (ends := Ends.of(new)) == tail.durable or tail.append(ends, new.settings):
                        return
        self.checkpoint()

    def checkpoint(self, regions: Regions | None = None) -> None:
        """Sync the data, then replace the root document. `regions` comes from `archive`."""
        log, tables = self._log, self._log.tables
        with self._commit_lock, self._remembering_failure():
            with self._state_lock:
                if self.failure is not None:
                    return
                old, new = log.manifest, log.as_manifest()
                closed, unsaved = log.incidents.now.closed, list(log.incidents.unsaved)
                is_replaced = log.incidents.replaces_stored
            if regions is not None:
                new = new.with_regions(regions)
            if new == old and not (unsaved or is_replaced):
                return
            log.sync(Ends.of(new))  # these are then recovered even without the root document
            entries, span = np.array(unsaved, INCIDENT), old.incidents
            if is_replaced or span.size + len(entries) > 2 * len(closed):
                entries, span = closed, Span(span.end, span.end)
            new = replace(new, incidents=append_incidents(tables.incidents, span, entries))
            tables.extend_shapes(old, new)
            new.write(log.root)
            self._tail.restart(new)
            self._checkpoint_time = time.monotonic()
            with self._state_lock:
                log.manifest, log.incidents.replaces_stored = new, False
                del log.incidents.unsaved[: len(unsaved)]
                if regions is not None:
                    log.place(regions)
            if new.incidents.first > old.incidents.first:
                tables.incidents.map_only(*new.incidents)
                tables.incidents.delete_outside(new.incidents.first, FOREVER)
            self._report_evictions(new)

    def finish(self) -> None:
        self.checkpoint()
        if self.failure is None:
            self._tail.remove()
        self.tidy()

    def _report_evictions(self, new: Manifest) -> None:
        old, self._reported, root = self._reported, new, self._log.root
        if new.settings.retention == "fifo":
            began = new.ring.first > 0 and old.ring.first == 0
        else:
            began = old.reservoir_threshold == NO_THRESHOLD > new.reservoir_threshold
        if began:
            logger.warning("%s is full: ordinary steps are now evicted", root)
        if new.evicted_incidents and not old.evicted_incidents:
            logger.warning("%s is at rare.capacity: the most common incidents now leave", root)

    def tidy_if_worth_it(self) -> None:
        """Moving rows takes a checkpoint, so they wait until that frees something."""
        with self._state_lock:
            self.fit_budget()
            view = self._log.view()
        if self._tidied is None or self.over_budget or frees_a_chunk(view, self._log.settings):
            self.tidy()

    def tidy(self) -> None:
        """Move kept rows out from behind the ring, commit that, and only then delete chunks."""
        with self._tidy_lock, self._remembering_failure():
            goal = self._log.end  # or a busy writer could keep this going
            while self.drawing_on_reserve(self._tidy_a_little) < goal:
                pass
            if self._spent_reserve:  # it comes back first, even from the space that must stay free
                self._spent_reserve = False
                self.fill_reserve(files.room(self._log.root, DOCUMENTS_BYTES))

    def drawing_on_reserve[Result](self, work: Callable[[], Result]) -> Result:
        """For work that leads to deletions."""
        try:
            return work()
        except DiskFullError:
            if not release_reserve(self._log.root):
                raise
        self._spent_reserve = True
        return work()

    def fill_reserve(self, room: int) -> None:
        log = self._log
        with self._state_lock:
            now = log.as_manifest()
        keep_reserve(log.root, now, stored_bytes(now), room)

    def _tidy_a_little(self) -> int:
        """Return the row before which nothing is left to do."""
        log = self._log
        with self._state_lock:
            self.fit_budget()
            view = log.view()
        state = (view.end, view.first, view.incidents, view.placement.regions)
        if state == self._tidied or self.failure is not None:
            return FOREVER
        tables = log.tables
        if (moved := archive(view, tables, log.settings)) != view.placement.regions:
            self.checkpoint(moved)
            if log.manifest.regions == moved:
                tables.ring.delete_outside(moved.stored_from, FOREVER)
                tables.rare.delete_outside(moved.rare.first, FOREVER)
                tables.ring_frames.delete_outside(moved.frames_from, FOREVER)
                tables.rare_frames.delete_outside(moved.rare_frames.first, FOREVER)
        self._tidied = state
        is_behind = moved.stored_from < archive_limit(view, log.settings)
        return moved.stored_from if is_behind else FOREVER

    def fit_budget(self) -> None:
        log = self._log
        if log.settings.max_bytes is None:
            log.ring_limit = None
            return
        rows = rows_within_budget(log.view(), log.manifest, log.settings, log.settings.max_bytes)
        least = log.settings.rare.before + 2
        log.ring_limit, self.over_budget = max(rows, least), rows < least
        log.apply(log.settings)


def append_incidents(table: Table, span: Span, entries: Array) -> Span:
    end = span.end + len(entries)
    table.reserve(span.end, end)
    table.write(span.end, incident_columns(entries, np.arange(span.end, end)))
    table.sync(span.end, end)
    return Span(span.first, end)


def _follows_from_the_rows(old: Manifest, new: Manifest) -> bool:
    """Whether a reader of the old checkpoint and of what came since would reach the new state."""
    limits = {old.ring_limit, new.ring_limit}
    binds = any(limit is not None and limit <= new.ring.size for limit in limits)
    return old.settings == new.settings and not (len(limits) > 1 and binds)
