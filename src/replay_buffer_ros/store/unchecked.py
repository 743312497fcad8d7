"""Committed rows that this process has not seen written. Each is checked before its first use.

A copy of a live buffer may have a commit that is newer than its chunks, which then hold zeros.
Checking all rows on opening would read them all. Encoded frames are checked whenever they are read.
"""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from replay_buffer_ros.errors import DamagedBufferError
from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.field import Rows
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.table import block_rows

if TYPE_CHECKING:
    from replay_buffer_ros.store.view import View

_NEIGHBOURHOOD_BYTES = 128 << 10  # checked together, so that few batches find anything to check


class Unchecked:
    """Shared by views. Threads may overwrite each other's result, which only repeats a check."""

    def __init__(self, root: Path, end: int) -> None:
        self.rows = Runs.span(0, end)
        self.root = root

    def check(self, view: "View", starts: Rows, ends: Rows) -> None:
        """Raise unless the stored rows in these ranges are as they were written."""
        if not self.rows.overlaps(starts, ends):
            return
        size = max(_NEIGHBOURHOOD_BYTES // view.schema.column_bytes, 1)
        self._check(view, Runs.of(starts // size * size, -(-ends // size) * size))

    def check_newest(self, view: "View") -> None:
        """A copy that is behind its commit mostly shows it there, where a writer would go on."""
        self._check(view, Runs.span(view.end - block_rows(view.schema.column_bytes), view.end))
        for column in view.schema.encoded:
            view.frames(column, np.arange(max(view.end - 1, 0), view.end))

    def _check(self, view: "View", wanted: Runs) -> None:
        left, block = self.rows & view.stored, block_rows(view.schema.column_bytes)
        due = left if left.size <= block else left & wanted
        for rows in due.blocks(block):
            values = view.read_stored(rows)
            wrong = np.flatnonzero(checksums(values, view.facts.ids(rows)) != values["checksum"])
            if len(wrong):
                raise DamagedBufferError(
                    f"row {rows[wrong[0]]} of {self.root} fails its checksum: the buffer is "
                    "damaged, or was copied while it was recorded"
                )
        self.rows = left - due
