"""Put frames into a batch: from the cache, or decoded on all cores."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.cores import on_all_cores
from replay_buffer_ros.sampling.allocation import SHARE_BYTES, allocator, shares_of
from replay_buffer_ros.sampling.frames.cache import ABSENT, FrameCache
from replay_buffer_ros.sampling.gather.kernel import copy_frames
from replay_buffer_ros.sampling.gather.plan import SIDES, aligned, observation_window
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import Array, Field, Rows, StoredFrame, decode_frames


class Wanted(NamedTuple):
    """The frames of a batch. A position counts through both sides of `keys`."""

    keys: Rows  # [side, samples..., stack]: what tells rows apart, or 0 for padding
    moves: Rows
    stored: int  # rows in the buffers
    load: Callable[[str, Rows], Sequence[StoredFrame]]  # an observation's, at positions


type Frames = dict[str, Array]


class Filler:
    """`fields` are the sizes to decode to. The observations in `kept` stay encoded."""

    def __init__(
        self,
        fields: Mapping[str, Field],
        moved: Collection[str],
        kept: Collection[str],
        options: Options,
    ) -> None:
        self._fields = {name: field for name, field in fields.items() if name not in kept}
        self._kept, self._moved, self._stack = kept, moved, options.frame_stack or 1
        self._cache = FrameCache(self._fields, options.cache_bytes)
        self._tasks: dict[str, Rows] = {}  # by observation, then side
        self._outputs: dict[str, Field] = {}  # of one frame
        for name, field in self._fields.items():
            sides = [
                observation_window(0, field, at, name in moved, options) for at in SIDES.values()
            ]
            self._tasks[name] = np.array([task for task, _ in sides], np.int64)
            self._outputs[name] = Field(field.dtype, sides[0][1].shape[-len(field.shape) :])
        #: Of one frame of each observation that is decoded.
        self.frame_bytes = sum(field.nbytes for field in self._outputs.values())

    def fill(self, wanted: Wanted) -> Frames:
        found = {name: _as_bytes(name, wanted) for name in self._kept}
        if self._fields:
            found |= self._decoded(wanted)
        return {
            f"{side}.{name}": both[at]
            for at, side in enumerate(SIDES)
            for name, both in found.items()
        }

    def _decoded(self, wanted: Wanted) -> Frames:
        keys, cache, outputs = wanted.keys.ravel(), self._cache, self._allocate(wanted.keys.shape)
        slots = cache.find(keys)
        elsewhere: dict[str, Rows] = {}
        if len(absent := (slots == ABSENT).nonzero()[0]):
            new, firsts, which = np.unique(keys[absent], return_index=True, return_inverse=True)
            places, vacant = absent[firsts], cache.vacate(len(new), slots, wanted.stored)
            targets = {name: self._targets(name, outputs[name], places, vacant) for name in outputs}
            decode_frames(
                [frame for name in targets for frame in wanted.load(name, places)],
                [target for each in targets.values() for target in each],
            )
            if vacant is None:
                elsewhere = {
                    name: np.array([target.ctypes.data for target in each])[which]
                    for name, each in targets.items()
                }
            else:
                cache.keep(new, vacant)
                slots[absent] = np.array(vacant)[which]
        sources = {name: cache.addresses[name][slots] for name in outputs}
        for name, addresses in elsewhere.items():
            sources[name][absent] = addresses
        self._copy(sources, wanted.moves, outputs)
        return outputs

    def _copy(self, sources: dict[str, Rows], moves: Rows, outputs: Frames) -> None:
        jobs = []
        for name, both in outputs.items():
            tasks, start, side_bytes = self._tasks[name], both.ctypes.data, both.nbytes // 2
            by_sample = sources[name].reshape(2, -1, self._stack)
            sample_bytes = side_bytes // by_sample.shape[1]
            for part in shares_of(by_sample.shape[1], side_bytes):
                for side in (0, 1):
                    target = start + side * side_bytes + part.start * sample_bytes
                    jobs.append((tasks[side], by_sample[side, part].ravel(), moves[part], target))
        alone = sum(each.nbytes for each in outputs.values()) < 2 * SHARE_BYTES
        on_all_cores(lambda job: copy_frames(*job), jobs, alone)

    def _allocate(self, leading: tuple[int, ...]) -> Frames:
        sizes = [aligned(math.prod(leading) * each.nbytes) for each in self._outputs.values()]
        memory, outputs, offset = allocator.get()(sum(sizes)), {}, 0
        for (name, field), size in zip(self._outputs.items(), sizes, strict=True):
            outputs[name] = np.ndarray(leading + field.shape, field.dtype, memory, offset)
            offset += size
        return outputs

    def _targets(
        self, name: str, output: Array, places: Rows, slots: list[int] | None
    ) -> Sequence[Array]:
        field = self._fields[name]
        if slots is not None:
            return self._cache.frames(name, slots)
        if name in self._moved:
            return list(np.empty((len(places), *field.shape), field.dtype))
        frames = output.reshape(-1, *field.shape)
        return [frames[at] for at in places.tolist()]


def distinct(keys: Rows) -> tuple[Rows, Rows]:
    """The position of each different frame, and for every position which it is, or -1."""
    new, places, which = np.unique(np.append(keys, 0), return_index=True, return_inverse=True)
    ranks = np.where(new == 0, -1, np.cumsum(new != 0) - 1)
    return places[new != 0], ranks[which[:-1]]


def _as_bytes(name: str, wanted: Wanted) -> Array:
    places, which = distinct(wanted.keys)
    frames = np.array([*(bytes(each.data) for each in wanted.load(name, places)), b""], object)
    return frames[which].reshape(wanted.keys.shape)
