"""One export at a time for each local path. The kernel releases the lock when its process dies."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from replay_buffer_ros.errors import WriterBusyError

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


@contextmanager
def locked(lock_file: Path, guarded: str) -> Iterator[bool]:
    """Yield whether the lock is held, which is false only on a file system without locks.

    Unlike a buffer's lock, this one lies among the user's files, so it is deleted afterwards.
    """
    while True:
        with lock_file.open("ab") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = True
            except BlockingIOError:
                raise WriterBusyError(
                    f"another export is writing to {guarded}; try again when it has finished"
                ) from None
            except OSError as error:
                if error.errno not in _UNSUPPORTED:
                    raise
                held = False
            if held and not _still_names(lock_file, file.fileno()):
                continue  # its last holder deleted it after we had opened it
            try:
                yield held
            finally:
                with suppress(OSError):  # must not hide the export's own outcome
                    lock_file.unlink()
            return


def _still_names(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False
