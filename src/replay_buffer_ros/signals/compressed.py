"""A CompressedImage's bytes as pixels, by the conventions of image_transport."""

import io
import struct
from typing import Any

import numpy as np
from PIL import Image

from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.pixels import BAYER, check_size, from_bayer
from replay_buffer_ros.store import Array, jpeg_shape

_DEPTH_HEADER_BYTES = 12


def compressed_pixels(message: Any, least: tuple[int, int] | None) -> Array:
    """A JPEG may be decoded at a fraction of its size, down to `least`."""
    data, described = bytes(message.data), message.format.lower().strip()
    original, header = described.partition(";")[0], b""
    if "compresseddepth" in described:
        header, data = data[:_DEPTH_HEADER_BYTES], data[_DEPTH_HEADER_BYTES:]
    bayer = BAYER.fullmatch(original)
    try:
        is_rvl = header and described.endswith("rvl")
        pixels = _from_rvl(data) if is_rvl else _decode(data, None if bayer else least)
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
    if bayer and pixels.ndim == 2:
        return from_bayer(pixels, bayer[1])
    return pixels[..., ::-1] if pixels.ndim == 3 and _is_swapped(described) else pixels


def _is_swapped(described: str) -> bool:
    """The codec takes its input for BGR. The format ends in what that was, if it was converted."""
    original = described.partition(";")[0]
    handed = original if described.endswith("compressed") else described.partition("compressed ")[2]
    return handed.startswith("rgb")


def plain_jpeg(message: Any) -> tuple[bytes, tuple[int, ...]] | None:
    """Its bytes and its shape, if any JPEG decoder gives the pixels that it stands for."""
    described = message.format.lower().strip()
    if "compresseddepth" in described or BAYER.fullmatch(described.partition(";")[0]):
        return None
    try:
        shape = jpeg_shape(data := bytes(message.data))
    except ValueError:
        return None
    check_size(shape[1], shape[0])
    return None if len(shape) == 3 and _is_swapped(described) else (data, shape)


def _decode(data: bytes, size: tuple[int, int] | None) -> Array:
    def opened() -> Image.Image:
        return Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "TIFF", "WEBP"))

    image = opened()
    check_size(*image.size)
    if image.format == "PNG":  # decoding alone skips the checksums of the pixels
        opened().verify()
    if size:
        image.draft(None, size[::-1])  # lets JPEG decode at a fraction of the size
    if image.mode not in ("L", "I", "I;16", "I;16B", "F", "RGB"):
        image = image.convert("RGB")
    pixels = np.asarray(image)
    return pixels.astype(pixels.dtype.name, copy=False)  # in native byte order


def _from_rvl(data: bytes) -> Array:
    """Wilson's RVL: in turn a count of zeros, a count of others, and the others' differences."""
    width, height = struct.unpack_from("<II", data)
    check_size(width, height)
    numbers, pixels = _rvl_numbers(data[8:]), np.zeros(width * height, np.uint16)
    places, sources, place, at = [], [], 0, 0
    while place < len(pixels):
        zeros, count = numbers[at : at + 2].tolist()
        if not 0 < zeros + count <= len(pixels) - place:
            raise ValueError("a run is empty, or longer than the image")
        places.append(np.arange(place + zeros, place := place + zeros + count))
        sources.append(np.arange(at + 2, at := at + 2 + count))
    zigzag = numbers[np.concatenate(sources)]
    pixels[np.concatenate(places)] = np.cumsum(zigzag >> 1 ^ -(zigzag & 1))
    return pixels.reshape(height, width)


def _rvl_numbers(data: bytes) -> Array:
    """Each has three bits to a nibble, the lowest first. A set fourth bit says that more follow."""
    octets = np.frombuffer(data, np.uint8, len(data) // 4 * 4).reshape(-1, 4)[:, ::-1]
    nibbles = np.stack((octets >> 4, octets & 15), -1).ravel()
    starts = np.flatnonzero(np.append(True, nibbles[:-1] < 8))
    digits = np.arange(len(nibbles)) - starts.repeat(np.diff(starts, append=len(nibbles)))
    return np.add.reduceat((nibbles & 7).astype(np.int64) << 3 * np.minimum(digits, 11), starts)
