"""Find a batch's frames in the buffers, and pass them on to be decoded or packed."""

from collections.abc import Sequence

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.frames.filling import Filler, Frames, Wanted
from replay_buffer_ros.sampling.frames.packing import Packer
from replay_buffer_ros.sampling.gather.plan import FRAME_KEYS, FRAME_ROWS, moved_names
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import BUFFER_SHIFT, Camera, Rows, StoredFrame


class FrameLookup:
    def __init__(
        self,
        sources: Sequence[SampledBuffer],
        names: Sequence[str],
        options: Options,
        packing: bool,
    ) -> None:
        self._sources, schema = sources, sources[0].schema
        self._cameras = {name: [_camera(each, name) for each in sources] for name in names}
        moved = moved_names(schema, options)
        kept = self._kept_encoded(moved, options)
        packed = {
            name: its
            for name, its in self._cameras.items()
            if packing and all(each.store != "raw" for each in its)
        }
        self._packer = Packer(packed, schema.observation, moved, kept) if packed else None
        fields = {name: schema.observation[name] for name in names if name not in packed}
        self._filler = Filler(fields, moved, [name for name in kept if name in fields], options)
        encoded = sum(self._cameras[name][0].expected_bytes for name in {*packed, *kept})
        self.sample_bytes = 2 * (options.frame_stack or 1) * (self._filler.frame_bytes + encoded)

    def _kept_encoded(self, moved: Sequence[str], options: Options) -> list[str]:
        kept = [
            name
            for name, its in self._cameras.items()
            if options.encoded and all(each.store == "jpeg" for each in its)
        ]
        goals = (options.goal, options.achieved) if options.hindsight else ()
        for name in (each for each in kept if each in (*moved, *options.resize, *goals)):
            raise InvalidInputError(
                f"{name!r} stays encoded, so it cannot be resized, moved or a goal"
            )
        for name in (each for each in goals if each in options.resize):
            raise InvalidInputError(f"hindsight compares goals, so {name!r} cannot be resized")
        return kept

    def complete(self, batch: Frames, ids: Rows, moves: Rows) -> None:
        """Replace the rows and keys that the kernel gathered for `ids` by their frames."""
        rows = [batch.pop(key) for key in FRAME_ROWS]

        def load(name: str, places: Rows) -> list[StoredFrame]:
            wanted = np.array(rows).ravel()[places] - 1
            owners = ids[places % rows[0].size // (rows[0].size // len(ids))] >> BUFFER_SHIFT
            frames: dict[int, StoredFrame] = {}
            for number in np.unique(owners).tolist():
                source, mine = self._sources[number], np.flatnonzero(owners == number)
                found = source.view.frames(f"observation/{name}", wanted[mine])
                for at, id_, data in zip(
                    mine.tolist(), source.ids(wanted[mine]).tolist(), found, strict=True
                ):
                    frames[at] = StoredFrame(name, id_, self._cameras[name][number], data)
            return [frames[at] for at in range(len(places))]

        stored = sum(each.view.stored_count for each in self._sources)
        wanted = Wanted(np.array([batch.pop(key) for key in FRAME_KEYS]), moves, stored, load)
        batch |= self._filler.fill(wanted)
        if self._packer:
            batch |= self._packer.pack(wanted)


def _camera(source: SampledBuffer, name: str) -> Camera:
    field = source.buffer.schema.observation[name]
    return field if isinstance(field, Camera) else Camera(field.shape, "raw", field.dtype)
