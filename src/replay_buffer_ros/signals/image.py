"""Image and CompressedImage messages as arrays: RGB [h, w, 3], or [h, w] for mono and depth."""

import io
import re
from typing import Any

import numpy as np
from PIL import Image

from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.store import Array

MAX_PIXELS = 40_000_000
_MAX_AVERAGED_SIDE = 65_535  # Pillow's memory grows with each side, not only with the area
_NAMED = {"rgb": 3, "bgr": 3, "rgba": 4, "bgra": 4, "mono": 1}
_BAYER = re.compile(r"bayer_([rgb]{4})(8|16)")
_YUV_OFFSETS = {"yuv422": (1, 0, 2), "uyvy": (1, 0, 2), "yuv422_yuy2": (0, 1, 3), "yuyv": (0, 1, 3)}
_DEPTH_HEADER_BYTES = 12
# Cameras send the limited range of BT.601, and Pillow expects the full one.
_FULL_LUMA, _FULL_CHROMA = (
    ((np.arange(256) - old_zero) * (255 / span) + zero).round().clip(0, 255).astype(np.uint8)
    for old_zero, span, zero in ((16, 219, 0), (128, 224, 128))
)


def raw_image(message: Any, size: tuple[int, int] | None) -> Array:
    encoding = message.encoding.lower()
    dtype, channels = _sample_type(encoding)
    height, width, step = message.height, message.width, message.step
    _check_size(width, height)
    data, line = np.frombuffer(message.data, np.uint8), width * channels * dtype.itemsize
    if step < line or len(data) < height * step:
        raise UnusableError(
            f"a {width}x{height} {encoding} image with step {step} has only {len(data)} bytes"
        )
    rows = np.ascontiguousarray(data[: height * step].reshape(height, step)[:, :line])
    stored = dtype.newbyteorder(">" if message.is_bigendian else "<")
    pixels = rows.view(stored).astype(dtype, copy=False).reshape(height, width, channels)
    if encoding in _YUV_OFFSETS:
        pixels = _from_yuv(rows, *_YUV_OFFSETS[encoding])
    elif bayer := _BAYER.fullmatch(encoding):
        pixels = _from_bayer(pixels[..., 0], bayer[1])
    elif encoding.startswith(("rgb", "bgr")):
        pixels = pixels[..., :3]
    pixels = _resize(pixels[..., 0] if pixels.shape[2] == 1 else pixels, size)
    return np.ascontiguousarray(pixels[..., ::-1] if encoding.startswith("bgr") else pixels)


def _sample_type(encoding: str) -> tuple[np.dtype[Any], int]:
    if named := re.fullmatch(r"(rgba?|bgra?|mono)(8|16)", encoding):
        return np.dtype(f"uint{named[2]}"), _NAMED[named[1]]
    if generic := re.fullmatch(r"(8u|8s|16u|16s|32s|32f|64f)c([1-4])", encoding):
        kind = {"u": "uint", "s": "int", "f": "float"}[generic[1][-1]]
        return np.dtype(kind + generic[1][:-1]), int(generic[2])
    if bayer := _BAYER.fullmatch(encoding):
        return np.dtype(f"uint{bayer[2]}"), 1
    if encoding in _YUV_OFFSETS:
        return np.dtype("uint8"), 2
    raise UnusableError(f"the image encoding {encoding!r:.40} is not supported")


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise UnusableError(f"the image is {width}x{height}; the limit is {MAX_PIXELS:,} pixels")


def _from_yuv(rows: Array, y: int, u: int, v: int) -> Array:
    if rows.shape[1] % 4:
        raise UnusableError("a YUV 4:2:2 image must have an even width")
    blue, red = (_FULL_CHROMA[rows[:, at::4]].repeat(2, 1) for at in (u, v))
    planes = np.stack((_FULL_LUMA[rows[:, y::2]], blue, red), -1)
    image = Image.frombytes("YCbCr", (planes.shape[1], planes.shape[0]), planes.tobytes())
    return np.asarray(image.convert("RGB"))


def _from_bayer(mosaic: Array, pattern: str) -> Array:
    """Each 2x2 cell becomes one pixel, so nothing is interpolated."""
    height, width = (size - size % 2 for size in mosaic.shape)
    if sorted(pattern) != list("bggr") or not height * width:
        raise UnusableError(f"cannot read a {mosaic.shape} image with Bayer pattern {pattern}")
    cells = [divmod(pattern.index(colour), 2) for colour in "rgb"]
    return np.stack([mosaic[y:height:2, x:width:2] for y, x in cells], -1)


def compressed_image(message: Any, size: tuple[int, int] | None) -> Array:
    data, described = bytes(message.data), message.format.lower()
    header, data = (
        (data[:_DEPTH_HEADER_BYTES], data[_DEPTH_HEADER_BYTES:])
        if "compresseddepth" in described
        else (b"", data)
    )
    try:
        pixels = _decode(data, size)
    except UnusableError:
        raise
    except Exception as error:  # Pillow's decoders raise many types
        raise UnusableError(f"cannot decode the {message.format!r:.60} image: {error}") from None
    if header and described.startswith("32f"):  # quantised inverse depth; 0 is no reading
        scale, offset = np.frombuffer(header, "<f4")[1:]
        if pixels.ndim != 2 or not (0 < scale < np.inf and np.isfinite(offset)):
            raise UnusableError(f"the {message.format!r:.60} image does not hold inverse depth")
        with np.errstate(all="ignore"):
            pixels = np.where(pixels > 0, scale / (pixels - offset), 0).astype(np.float32)
    # The codec was handed BGR, unless the format says that the channels went in as RGB.
    swapped = pixels.ndim == 3 and described.endswith("compressed rgb8")
    return _resize(pixels[..., ::-1] if swapped else pixels, size)


def _decode(data: bytes, size: tuple[int, int] | None) -> Array:
    def opened() -> Image.Image:
        return Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "TIFF", "WEBP"))

    image = opened()
    _check_size(*image.size)
    if image.format == "PNG":  # decoding alone skips the checksums of the pixels
        opened().verify()
    if size:
        image.draft(None, size[::-1])  # lets JPEG decode at a fraction of the size
    if image.mode not in ("L", "I", "I;16", "I;16B", "F", "RGB"):
        image = image.convert("RGB")
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.name, copy=False)  # in native byte order


def _resize(pixels: Array, size: tuple[int, int] | None) -> Array:
    if pixels.dtype.kind == "f":  # no reading is NaN or inf here, and 0 in 16-bit depth
        pixels = np.nan_to_num(pixels, nan=0, posinf=0, neginf=0)
    if size is None or pixels.shape[:2] == size:
        return pixels
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):
        if (side := max(pixels.shape)) > _MAX_AVERAGED_SIDE:
            raise UnusableError(f"a side of {side:,} pixels is too long to resize")
        return np.asarray(Image.fromarray(pixels).resize(size[::-1], Image.Resampling.BOX))
    # Depth takes the nearest pixel: an average across an edge is a surface that is not there.
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size, pixels.shape, strict=False)
    )
    return np.asarray(pixels[np.ix_(rows, columns)])
