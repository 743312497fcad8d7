"""The single-writer lock. The kernel releases it when its process dies."""

import fcntl
import os
import socket
import time
import weakref
from pathlib import Path

from replay_buffer_ros.errors import WriterBusyError

# Inside an array's directory, where Zarr readers do not look for members.
_LOCK_FILE = "journal/writer.lock"
# `has_writer` holds the lock for an instant, which must not turn a real writer away.
_PROBE_PATIENCE_S = 0.1


class WriterLock:
    def __init__(self, root: Path) -> None:
        self._file = open(root / _LOCK_FILE, "a+b", buffering=0)  # noqa: SIM115
        deadline = time.monotonic() + _PROBE_PATIENCE_S
        while not _try_lock(self._file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                self._file.close()
                raise busy_error(root)
            time.sleep(0.002)
        _HELD.add(self)
        try:
            self._file.truncate(0)
            self._file.write(f"process {os.getpid()} on {socket.gethostname()}".encode())
        except OSError:  # a full disk costs only the name in the message above
            pass

    @property
    def held(self) -> bool:
        return not self._file.closed

    def release(self) -> None:
        if self.held:
            self._file.truncate(0)
            fcntl.flock(self._file, fcntl.LOCK_UN)
            self._file.close()


def busy_error(root: Path) -> WriterBusyError:
    holder = (root / _LOCK_FILE).read_text(errors="replace") or "another process"
    return WriterBusyError(f"{root} is already open for writing by {holder}")


def has_writer(root: Path) -> bool:
    try:
        with (root / _LOCK_FILE).open("rb") as file:
            return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _forget_in_child() -> None:
    """A forked data loader must neither keep the lock alive nor write."""
    for lock in _HELD:
        lock._file.close()


_HELD: weakref.WeakSet[WriterLock] = weakref.WeakSet()
os.register_at_fork(after_in_child=_forget_in_child)
