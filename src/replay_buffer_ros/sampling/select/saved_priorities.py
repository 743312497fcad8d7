"""A named sampler's priorities on disk: all of them at one time, and a log of changes since."""

import io
import os
import struct
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from replay_buffer_ros import files
from replay_buffer_ros.store import Array

MIN_PRIORITY = 1e-6
MAX_PRIORITY = 1e30
ENTRY = np.dtype([("id", "<i8"), ("priority", "<f8"), ("assigned", "?")])
_HEADER = struct.Struct("<QQ")  # a block's checksum, and its number of entries


class SavedPriorities:
    def __init__(self, path: Path) -> None:
        self.path, self._log = path, path.with_suffix(".log")
        self._seed = 0  # the checksum of what the next block follows
        self._left: tuple[object, int] | None = None  # the files, as this process last saw them

    def _state(self) -> tuple[object, int] | None:
        with suppress(FileNotFoundError):
            whole = self.path.stat()
            return (whole.st_ino, whole.st_mtime_ns), self._log.stat().st_size
        return None

    def read(self) -> Array:
        """Return entries in the order of their ids. Raises what NumPy or zipfile do on damage."""
        state, content = self._state(), self.path.read_bytes()
        with np.load(io.BytesIO(content)) as saved:
            entries = np.empty(saved["id"].size, ENTRY)
            for name in ENTRY.names or ():
                if (array := saved[name]).dtype != ENTRY[name] or array.shape != entries.shape:
                    raise ValueError(f"an array is {array.dtype}{list(array.shape)}")
                entries[name] = array
        if (entries["id"][1:] <= entries["id"][:-1]).any():
            raise ValueError("the ids are not in order")
        self._seed, blocks, end = xxh3_64_intdigest(content), [entries], 0
        log = memoryview(self._log.read_bytes() if state else b"")
        while end + _HEADER.size <= len(log):
            checksum, count = _HEADER.unpack_from(log, end)
            block = log[end + _HEADER.size :][: count * ENTRY.itemsize]
            if xxh3_64_intdigest(block, self._seed) != checksum:  # torn, or of an earlier file
                break
            blocks.append(np.frombuffer(block, ENTRY))
            self._seed, end = checksum, end + _HEADER.size + len(block)
        newest_first = np.concatenate(blocks)[::-1]
        entries = newest_first[np.unique(newest_first["id"], return_index=True)[1]]
        # With room for rounding, since they are saved by undoing the power alpha.
        priorities = entries["priority"]
        if not ((priorities > MIN_PRIORITY / 2) & (priorities < MAX_PRIORITY * 2)).all():
            raise ValueError("a priority is out of range")
        self._left = state and (state[0], end)
        return entries

    def append(self, changed: Array, total: int) -> bool:
        """False if all must be written: the log would outgrow them, or someone else has saved."""
        left, self._left = self._left, None
        if (
            left is None
            or left != self._state()
            or left[1] + changed.nbytes > total * ENTRY.itemsize
        ):
            return False
        self._seed = xxh3_64_intdigest(content := changed.tobytes(), self._seed)
        with files.explaining_full_disk(self._log), self._log.open("ab") as file:
            file.write(_HEADER.pack(self._seed, len(changed)) + content)
            file.flush()
            os.fsync(file.fileno())
        self._left = left[0], left[1] + _HEADER.size + len(content)
        return True

    def write(self, entries: Array) -> None:
        entries, content = entries[entries["id"].argsort()], io.BytesIO()
        np.savez(
            content, id=entries["id"], priority=entries["priority"], assigned=entries["assigned"]
        )
        with files.explaining_full_disk(self.path):
            self.path.parent.mkdir(exist_ok=True)
        files.replace_durably(self.path, content.getvalue())
        files.replace_durably(self._log, b"")
        self._seed, self._left = xxh3_64_intdigest(content.getvalue()), self._state()
