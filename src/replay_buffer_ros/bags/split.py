"""One file of a bag. It is open only while it is read, since a bag may have thousands."""

import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import numpy as np

from replay_buffer_ros.bags.order import clock_runs
from replay_buffer_ros.bags.storage.base import Storage
from replay_buffer_ros.bags.storage.mcap import McapFile
from replay_buffer_ros.bags.storage.ros1 import Ros1File
from replay_buffer_ros.bags.storage.sqlite import SqliteFile
from replay_buffer_ros.errors import InvalidInputError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

__all__ = ["SUFFIXES", "Split", "storage_suffix", "zstd"]

_FORMATS: dict[str, Callable[[Path], Storage]] = {
    ".db3": SqliteFile,
    ".mcap": McapFile,
    ".bag": Ros1File,
}
SUFFIXES = tuple(_FORMATS)
_LFS_POINTER = b"version https://git-lfs"


def storage_suffix(file: Path) -> str:
    return Path(file.name.removesuffix(".zstd")).suffix


class Split:
    def __init__(self, file: Path) -> None:
        if storage_suffix(file) not in SUFFIXES:
            raise InvalidInputError(f"{file} is not a bag: expected {', '.join(SUFFIXES)}")
        with file.open("rb") as content:
            if content.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise InvalidInputError(
                    f"{file} is a Git LFS pointer; fetch it with `git lfs pull`"
                )
        self.file = file
        log = Path(f"{file}-wal")
        #: SQLite's log, which has the last messages of a file that was not closed.
        self.log = log if log.exists() and log.stat().st_size else None
        with self.opened() as storage:
            self.channels, self.is_cut_short = storage.channels, storage.is_cut_short
            entries = storage.index(self.channels)
        self.counts = dict(
            zip(
                *(each.tolist() for each in np.unique(entries["channel"], return_counts=True)),
                strict=True,
            )
        )
        times = entries["time"]
        self.played_ns = sum(int(run["time"][-1] - run["time"][0]) for run in clock_runs(entries))
        self.span = (int(times.min()), int(times.max())) if len(times) else None

    @contextmanager
    def opened(self) -> Iterator[Storage]:
        with self._explaining(), ExitStack() as stack:
            file = self.file
            if file.suffix == ".zstd" or self.log:
                file = Path(stack.enter_context(tempfile.TemporaryDirectory()), "split")
                self._unpack(file)
            yield stack.enter_context(closing(_FORMATS[storage_suffix(self.file)](file)))

    def guarded(self, messages: Iterator[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
        with self._explaining():
            yield from messages

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each parser has its own types
            raise InvalidInputError(
                f"cannot read {self.file}: {str(error) or 'it is damaged, or ends too soon'}"
            ) from None

    def _unpack(self, copy: Path) -> None:
        with (
            (zstd.open if self.file.suffix == ".zstd" else open)(self.file, "rb") as source,
            copy.open("wb") as target,
        ):
            shutil.copyfileobj(source, target)
        if self.log:
            shutil.copyfile(self.log, f"{copy}-wal")
            with closing(sqlite3.connect(copy)) as database:
                database.execute("PRAGMA wal_checkpoint")
