"""Frames on their way to another process: still encoded, and each once for a batch."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import numpy as np

from replay_buffer_ros.sampling.frames.filling import Filler, Frames, Wanted, distinct
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import BUFFER_SHIFT, Camera, Field, Rows, StoredFrame

_PREFIX = "frames."


class Packer:
    """`cameras` has each observation's camera in each buffer. The rest is as for `Filler`."""

    def __init__(
        self,
        cameras: Mapping[str, Sequence[Camera]],
        fields: Mapping[str, Field],
        moved: Collection[str],
        kept: Collection[str],
    ) -> None:
        self._names = list(cameras)
        described = {
            name: {
                "dtype": fields[name].dtype.name, "shape": fields[name].shape,
                "stored": [(each.shape, each.store) for each in its],
                "moved": name in moved, "kept": name in kept,
            }
            for name, its in cameras.items()
        }  # fmt: skip
        self._description = np.frombuffer(json.dumps(described).encode(), np.uint8)

    def pack(self, wanted: Wanted) -> Frames:
        places, _ = distinct(wanted.keys)
        frames = [each for name in self._names for each in wanted.load(name, places)]
        packed: Frames = {
            "description": self._description,
            "keys": wanted.keys,
            "moves": wanted.moves,
            "stored": np.array([wanted.stored]),
            "ids": np.array([each.id for each in frames], np.int64),
            "ends": np.cumsum([0, *(len(each.data) for each in frames)]),
            "bytes": np.frombuffer(b"".join(each.data for each in frames), np.uint8),
        }
        return {_PREFIX + key: values for key, values in packed.items()}


class Unpacker:
    """Keeps its cache for as long as the buffers' cameras stay the same."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._prepared = lru_cache(maxsize=1)(self._prepare)

    def _prepare(self, description: bytes) -> tuple[Filler, dict[str, list[Camera]]]:
        described = json.loads(description)
        fields = {
            n: Field.parse(n, (each["dtype"], each["shape"])) for n, each in described.items()
        }
        moved, kept = ([n for n in described if described[n][key]] for key in ("moved", "kept"))
        cameras = {
            name: [Camera(shape, store, each["dtype"]) for shape, store in each["stored"]]
            for name, each in described.items()
        }
        return Filler(fields, moved, kept, self._options), cameras

    def unpack(self, batch: Frames) -> Frames:
        if f"{_PREFIX}keys" not in batch:
            return batch
        packed = {k.removeprefix(_PREFIX): batch.pop(k) for k in [*batch] if k.startswith(_PREFIX)}
        filler, cameras = self._prepared(packed["description"].tobytes())
        ids, ends, content = packed["ids"].tolist(), packed["ends"].tolist(), packed["bytes"].data

        def load(name: str, places: Rows) -> list[StoredFrame]:
            sent, which = distinct(packed["keys"])
            return [
                StoredFrame(
                    name,
                    ids[at],
                    cameras[name][ids[at] >> BUFFER_SHIFT],
                    content[ends[at] : ends[at + 1]],
                )
                for at in ([*cameras].index(name) * len(sent) + which[places]).tolist()
            ]

        return batch | filler.fill(
            Wanted(packed["keys"], packed["moves"], packed["stored"].item(), load)
        )
