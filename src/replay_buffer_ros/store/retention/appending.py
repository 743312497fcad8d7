"""Write rows, with their frames, at the end of the rare arrays."""

from collections.abc import Iterable, Sequence

import numpy as np

from replay_buffer_ros.store.format.camera import Bytes
from replay_buffer_ros.store.format.checksum import reflagged
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.layout import Tables
from replay_buffer_ros.store.format.manifest import Regions
from replay_buffer_ros.store.format.schema import FRAME_STARTS
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.frames import FrameAppender
from replay_buffer_ros.store.tables.table import block_rows
from replay_buffer_ros.store.view import View


def standing_alone(view: View, rows: Rows) -> dict[str, Array]:
    """The next row, which shows that an episode stopped here, may not be kept."""
    values, flags = view.read_stored(rows), view.flags(rows)
    return values | {
        "checksum": reflagged(values["checksum"], values["flags"], flags),
        "flags": flags,
    }


class RareAppender:
    """Nothing counts until a checkpoint takes its ends."""

    def __init__(self, tables: Tables, regions: Regions) -> None:
        self.end = regions.rare.end
        self.frames = FrameAppender(tables.rare_frames, regions.rare_frames.end)
        self._tables, self._old = tables, regions

    def copy(self, view: View, rows: Runs) -> None:
        self._tables.rare.reserve(self.end, self.end + rows.size)
        for block in rows.blocks(block_rows(view.schema.row_bytes)):
            cameras = [view.frames_if_intact(name, block) for name in view.schema.encoded]
            self.append(block, standing_alone(view, block), zip(*cameras, strict=True))

    def append(
        self, rows: Rows, values: dict[str, Array], frames: Iterable[Sequence[Bytes | None]]
    ) -> None:
        self._tables.rare.reserve(self.end, self.end + len(rows))
        starts = np.array([*map(self.frames.append, frames)])
        self._tables.rare.write(self.end, values | {"row": rows, FRAME_STARTS: starts})
        self.end += len(rows)

    def sync(self) -> None:
        self._tables.rare.sync(self._old.rare.end, self.end)
        self._tables.rare_frames.sync(self._old.rare_frames.end, self.frames.end)
