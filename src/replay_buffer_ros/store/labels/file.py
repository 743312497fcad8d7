"""The log of labels. It has a lock of its own, so any process may append beside a recorder."""

import fcntl
import os
import weakref
from collections.abc import Iterable
from pathlib import Path

from replay_buffer_ros import files
from replay_buffer_ros.checks import check_form
from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.store.format.journal import Record, as_line, from_line
from replay_buffer_ros.store.format.layout import LABELS
from replay_buffer_ros.store.format.schema import ROW_MASK

_TORN = b" torn"  # ends what a crash left of a line
_FORM = {"takes": list, "values": dict, "starts": list, "sessions": ROW_MASK, "discards": ROW_MASK}


def parse_labels(content: bytes) -> list[Record | None]:
    """One for each finished line: None where it is damaged."""
    return [_parsed(line) for line in content.split(b"\n")[:-1] if not line.endswith(_TORN)]


def _parsed(line: bytes) -> Record | None:
    try:
        check_form("label", record := from_line(line), _FORM)
        for number in (*record["takes"], *(n for e, row in record["starts"] for n in (e, row))):
            check_form("label", number, ROW_MASK)
    except (ValueError, TypeError, RecursionError):
        return None
    return dict(record)


def write_labels(root: Path, records: Iterable[Record]) -> None:
    """For a buffer that is being made."""
    (root / LABELS).write_bytes(b"".join(as_line(each) + b"\n" for each in records))


def append_label(root: Path, record: Record) -> None:
    """The line end is synced apart, so a finished line that fails is damage and never a crash."""
    path = root / LABELS
    with files.explaining_full_disk(path), path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        size = file.seek(0, os.SEEK_END)
        is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        for part in (*(_TORN, b"\n") * is_torn, as_line(record), b"\n"):
            file.write(part)
            file.flush()
            os.fsync(file.fileno())
    files.sync(path.parent)


class LabelReader:
    """Follows the log. A version 1 buffer has none until it is labelled or upgraded."""

    def __init__(self, root: Path) -> None:
        self.records: tuple[Record, ...] = ()
        self._path = str(root / LABELS)
        self._descriptor: int | None = None
        self._size = self._end = 0  # seen, and of the finished lines

    def follow(self) -> bool:
        """Return whether there are new records. This runs for every batch."""
        if self._descriptor is None:
            if not os.access(self._path, os.F_OK):
                return False
            self._descriptor = os.open(self._path, os.O_RDONLY)
            self._close = weakref.finalize(self, os.close, self._descriptor)
        if (size := os.lseek(self._descriptor, 0, os.SEEK_END)) == self._size:
            return False
        content = os.pread(self._descriptor, max(size - self._end, 0), self._end)
        new = parse_labels(content)
        if size < self._size or None in new:
            raise DamagedBufferError(f"{self._path} is damaged")
        self.records += tuple(filter(None, new))
        self._size, self._end = size, self._end + content.rfind(b"\n") + 1
        return bool(new)

    def require(self) -> None:
        if self._descriptor is None:
            raise DamagedBufferError(f"{self._path} is missing, with any labels and discards in it")

    def close(self) -> None:
        if self._descriptor is not None:
            self._close()
            self._descriptor = None
