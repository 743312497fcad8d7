"""Keep one directory up with one served buffer, on a thread, through any outage."""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from replay_buffer_ros.errors import (
    AlreadyExistsError,
    InvalidInputError,
    ReplayBufferError,
    WriterBusyError,
)
from replay_buffer_ros.nodes.mirror.link import Link
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.store import Mirror

_POLL_S, _RETRY_S = 0.1, 0.25
logger = logging.getLogger(__name__)


class Follower:
    """Takes over the caller. While another process has the directory, it waits its turn."""

    def __init__(self, caller: Caller, label: str, path: Path, capacity: int | None) -> None:
        self.path = path
        self.refusal: Exception | None = None  # which no retry can mend
        self.recorded_before: int | None = None  # the run in which the source was first seen
        self.has_caught_up = threading.Event()
        self.has_settled = threading.Event()  # caught up, or failed to for now
        self._caller, self._link, self._capacity = caller, Link(caller, label), capacity
        self._mirror: Mirror | None = None
        self._progress: dict[str, Any] = {"steps": 0, "behind": None, "missed": 0}
        self._problem: str | None = None
        self._current_at: float | None = None  # when the source last had no more than we have
        self._stopping, self._is_checked = threading.Event(), False
        with suppress(WriterBusyError):
            self._mirror = Mirror(path, capacity)
        self._thread = threading.Thread(target=self._run, name="replay-mirror", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        pause = 0.0
        try:
            while not self._stopping.wait(pause):
                try:
                    pause, self._problem = _POLL_S * self._advance(), None
                except (InvalidInputError, AlreadyExistsError):
                    raise
                except (ReplayBufferError, OSError) as error:
                    if self._problem != str(error) and not self._stopping.is_set():
                        logger.warning("%s waits: %s", self.path, error)
                    pause, self._problem = _RETRY_S, str(error)
                    self.has_settled.set()
        except Exception as error:
            if not self._stopping.is_set():
                self.refusal, self._problem = error, str(error)
        finally:
            self.has_settled.set()
            if self._mirror is not None:
                self._mirror.close()

    def _advance(self) -> bool:
        """Store one piece, and return whether that was all there is."""
        try:
            mirror = self._mirror = self._mirror or Mirror(self.path, self._capacity)
        except WriterBusyError:
            if not self._is_checked:
                Mirror.check_held_by_another(self.path, self._link.fetch(""))
            self._is_checked = True
            raise
        asked = time.monotonic()
        source = mirror.store(self._link.fetch(mirror.cursor()))
        if self.recorded_before is None:
            self.recorded_before = source.recorded_before
        behind = max(source.recorded - mirror.recorded, 0)
        self._progress = {"steps": mirror.recorded, "behind": behind, "missed": mirror.missed}
        if source.is_last:
            self._current_at = asked
            self.has_caught_up.set()
            self.has_settled.set()
        elif mirror.newest_ns:
            self._current_at = asked - max(source.newest_ns - mirror.newest_ns, 0) / 1e9
        return source.is_last

    def status(self) -> dict[str, Any]:
        """`lag` is the most seconds by which the mirror is behind its source."""
        lag = None if self._current_at is None else time.monotonic() - self._current_at
        extra = {"lag": lag, "bytes": self._link.bytes, "problem": self._problem}
        return {"path": str(self.path), **self._progress, **extra}

    def close(self) -> None:
        self._stopping.set()
        self._caller.close()
        self._thread.join()
