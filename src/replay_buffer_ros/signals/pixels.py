"""An Image's bytes as pixels: RGB [h, w, 3], or [h, w] for mono and depth."""

import re
from typing import Any

import numpy as np
from PIL import Image

from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.store import Array

MAX_PIXELS = 40_000_000
_NAMED = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "mono": 1}
BAYER = re.compile(r"bayer_([rgb]{4})(8|16)")
_YUV_OFFSETS = {"yuv422": (1, 0, 2), "uyvy": (1, 0, 2), "yuv422_yuy2": (0, 1, 3), "yuyv": (0, 1, 3)}
_PLANAR_OFFSETS = {"nv12": (0, 1), "nv21": (1, 0)}
# Cameras send the limited range of BT.601, and Pillow expects the full one.
_FULL_LUMA, _FULL_CHROMA = (
    ((np.arange(256) - old_zero) * (255 / span) + zero).round().clip(0, 255).astype(np.uint8)
    for old_zero, span, zero in ((16, 219, 0), (128, 224, 128))
)


def raw_pixels(message: Any) -> Array:
    encoding = message.encoding.lower()
    dtype, channels = _sample_type(encoding)
    height, width, step = message.height, message.width, message.step
    check_size(width, height)
    data, line = np.frombuffer(message.data, np.uint8), width * channels * dtype.itemsize
    lines = height + height // 2 * (encoding in _PLANAR_OFFSETS)  # colour follows, at half size
    if step < line or len(data) < lines * step:
        raise UnusableError(
            f"a {width}x{height} {encoding} image with step {step} has only {len(data)} bytes"
        )
    rows = np.ascontiguousarray(data[: lines * step].reshape(lines, step)[:, :line])
    if encoding in _PLANAR_OFFSETS:
        if (height | width) & 1:
            raise UnusableError(f"an {encoding} image must have an even width and height")
        colours = (rows[height:, at::2].repeat(2, 0) for at in _PLANAR_OFFSETS[encoding])
        return _from_yuv(rows[:height], *colours)
    if encoding in _YUV_OFFSETS:
        if width & 1:
            raise UnusableError("a YUV 4:2:2 image must have an even width")
        y, u, v = _YUV_OFFSETS[encoding]
        return _from_yuv(rows[:, y::2], rows[:, u::4], rows[:, v::4])
    stored = dtype.newbyteorder(">" if message.is_bigendian else "<")
    pixels = rows.view(stored).astype(dtype, copy=False).reshape(height, width, channels)
    if bayer := BAYER.fullmatch(encoding):
        return from_bayer(pixels[..., 0], bayer[1])
    if encoding.startswith(("rgb", "bgr")):
        return pixels[..., :3] if encoding.startswith("rgb") else pixels[..., 2::-1]
    return pixels[..., 0] if channels == 1 else pixels


def _sample_type(encoding: str) -> tuple[np.dtype[Any], int]:
    if named := re.fullmatch(r"(rgba?|bgra?|mono)(8|16)", encoding):
        return np.dtype(f"uint{named[2]}"), _NAMED[named[1]]
    if generic := re.fullmatch(r"(8u|8s|16u|16s|32s|32f|64f)c([1-4])", encoding):
        kind = {"u": "uint", "s": "int", "f": "float"}[generic[1][-1]]
        return np.dtype(kind + generic[1][:-1]), int(generic[2])
    if bayer := BAYER.fullmatch(encoding):
        return np.dtype(f"uint{bayer[2]}"), 1
    if encoding in _YUV_OFFSETS or encoding in _PLANAR_OFFSETS:
        return np.dtype("uint8"), 1 + (encoding in _YUV_OFFSETS)
    raise UnusableError(f"the image encoding {encoding!r:.40} is not supported")


def check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise UnusableError(f"the image is {width}x{height}; the limit is {MAX_PIXELS:,} pixels")


def _from_yuv(luma: Array, *colours: Array) -> Array:
    """The colours have half the width."""
    planes = np.stack(
        (_FULL_LUMA[luma], *(_FULL_CHROMA[each].repeat(2, 1) for each in colours)), -1
    )
    image = Image.frombytes("YCbCr", (planes.shape[1], planes.shape[0]), planes.tobytes())
    return np.asarray(image.convert("RGB"))


def from_bayer(mosaic: Array, pattern: str) -> Array:
    """Each 2x2 cell becomes one pixel, so nothing is interpolated."""
    height, width = (size - size % 2 for size in mosaic.shape)
    if sorted(pattern) != list("bggr") or not height * width:
        raise UnusableError(f"cannot read a {mosaic.shape} image with Bayer pattern {pattern}")
    cells = [divmod(pattern.index(colour), 2) for colour in "rgb"]
    return np.stack([mosaic[y:height:2, x:width:2] for y, x in cells], -1)
