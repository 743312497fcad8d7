"""Cameras as LeRobot's policies take them: 8-bit colour. They take no other picture."""

import logging
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from replay_buffer_ros.export.image_files import channels, lossless_format
from replay_buffer_ros.store import Array, Schema, is_image, parts_of, resized

_NEAR_M, _FAR_M = 0.1, 10.0
_PER_METRE = {"mm": 1000, "m": 1}
_log = logging.getLogger(__name__)


def depth_as_grey(depth: Array, unit: str) -> Array:
    """From 1 at 0.1 m to 255 at 10 m, in equal ratios; 0 is no reading. `unit` is mm or m.

    A policy that was trained on an export needs its depth in this form, in three channels.
    """
    metres = np.nan_to_num(depth.astype(np.float32) / _PER_METRE[unit], posinf=0)
    shares = np.log(metres.clip(_NEAR_M, _FAR_M) / _NEAR_M) / math.log(_FAR_M / _NEAR_M)
    return np.where(metres > 0, 1.5 + 254 * shares, 0).astype(np.uint8)


@dataclass(frozen=True)
class Picture:
    """How one observation becomes an image feature."""

    size: tuple[int, ...]
    unit: str | None  # of depth
    is_exact_depth: bool
    is_unchanged: bool

    def __call__(self, frames: Array) -> Array:
        if frames.shape[1:3] != self.size:
            frames = np.stack([resized(each, self.size) for each in frames])
        frames = frames.reshape(*frames.shape[:3], -1)
        if self.is_exact_depth:
            return frames
        if frames.dtype != np.uint8:
            frames = depth_as_grey(frames, self.unit) if self.unit else (frames >> 8).astype("u1")
        return frames.repeat(3, 3) if frames.shape[3] == 1 else frames

    @property
    def info(self) -> dict[str, Any]:
        if self.is_exact_depth:
            return {"is_depth_map": True, "depth_unit": self.unit}
        scale = {"grey_depth_metres": [_NEAR_M, _FAR_M]} if self.unit else {}
        return {"is_depth_map": False, **scale}


def pictures(schema: Schema, size: tuple[int, int] | None, exact_depth: bool) -> dict[str, Picture]:
    """The observations that are colour, grey or depth. Other arrays stay numbers."""
    found = {}
    for name, field in schema.observation.items():
        if not (is_image(schema, name) and lossless_format(field) and channels(field) in (1, 3)):
            continue
        [part, *_], is_deep = parts_of(schema, f"observation/{name}"), field.dtype != np.uint8
        if not is_deep or part.unit or (part.kind and field.dtype == np.uint16):
            shown = size or field.shape[:2]
            is_same = field.shape == (*shown, 3)
            found[name] = Picture(
                shown, part.unit, exact_depth and is_deep and bool(part.unit), is_same
            )
        else:
            _log.warning("%s does not say that it is depth, so it stays an array of numbers", name)
    return found
