"""Read a camera: crop and resize its pixels, and keep depth in one unit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import type_name
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.compressed import compressed_pixels
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.pixels import raw_pixels
from replay_buffer_ros.signals.reader import Reader
from replay_buffer_ros.store import Array, resized

_DEPTH_UNITS = {"16uc1": "mm", "32fc1": "m"}  # REP 118
_DEPTH_TYPES = {"mm": np.uint16, "m": np.float32}


class ImageReader(Reader):
    kind, keys = "image", ("resize", "crop", "store")

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        content, crop, size = message.content, self.signal.crop, self.signal.resize
        if (kind := type_name(content)) == "Picture":
            pixels = content.frame.to_ndarray(format="rgb24")
        else:
            pixels = (
                raw_pixels(content)
                if kind == "Image"
                else compressed_pixels(content, None if crop else size)
            )
        if pixels.dtype.kind == "f":  # no reading is NaN or inf here, and 0 in 16-bit depth
            pixels = np.nan_to_num(pixels, nan=0, posinf=0, neginf=0)
        if crop:
            pixels = _cropped(pixels, *crop)
        if size:
            pixels = _padded(pixels, size) if self.signal.fit == "pad" else resized(pixels, size)
        return np.ascontiguousarray(_in_unit(pixels, self.unit(content), self.meaning.unit))

    def unit(self, content: Any) -> str | None:
        encoding = getattr(content, "encoding", None) or getattr(content, "format", "")
        return _DEPTH_UNITS.get(encoding.partition(";")[0].lower())


def _in_unit(depth: Array, sent: str | None, stored: str | None) -> Array:
    if stored in (None, sent) or (sent is None and depth.dtype == _DEPTH_TYPES[stored or ""]):
        return depth
    if sent is None:
        raise UnusableError(f"depth is stored in {stored}, but this image does not say its unit")
    if stored == "m":
        return depth.astype(np.float32) / np.float32(1000)
    millimetres = np.rint(depth.clip(-1, 100) * 1000)
    return np.where((millimetres > 0) & (millimetres < 1 << 16), millimetres, 0).astype(np.uint16)


def _cropped(pixels: Array, top: int, left: int, height: int, width: int) -> Array:
    if top + height > pixels.shape[0] or left + width > pixels.shape[1]:
        raise UnusableError(
            f"crop reaches outside an image of height and width {list(pixels.shape[:2])}",
            "wrong shape",
        )
    return pixels[top : top + height, left : left + width]


def _padded(pixels: Array, size: tuple[int, int]) -> Array:
    """Keep the proportions, and centre the result on zeros."""
    scale = min(new / old for new, old in zip(size, pixels.shape, strict=False))
    height, width = (max(round(scale * side), 1) for side in pixels.shape[:2])
    canvas = np.zeros((*size, *pixels.shape[2:]), pixels.dtype)
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    canvas[top : top + height, left : left + width] = resized(pixels, (height, width))
    return canvas
