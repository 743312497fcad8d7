"""Frames as files that any image library opens."""

import io

import numpy as np
from PIL import Image

from replay_buffer_ros.cores import on_all_cores
from replay_buffer_ros.store import Array, Bytes, Field, Rows, View

_FORMATS = {
    ("uint8", 1): "PNG", ("uint8", 3): "PNG", ("uint8", 4): "PNG", ("uint16", 1): "PNG",
    ("float32", 1): "TIFF",
}  # fmt: skip


def channels(field: Field) -> int:
    return (*field.shape, 1)[2]


def lossless_format(field: Field) -> str | None:
    """The format that holds such an image exactly, if there is one."""
    return _FORMATS.get((field.dtype.name, channels(field)))


def is_jpeg(view: View, column: str) -> bool:
    return column in view.schema.encoded and view.schema.encoded[column].store == "jpeg"


def stored_files(view: View, column: str, rows: Rows) -> list[Bytes]:
    """JPEGs as they are, and other frames without loss."""
    if is_jpeg(view, column):
        return view.frames(column, rows)
    return lossless_files(view.read(column, rows))


def lossless_files(frames: Array) -> list[Bytes]:
    kind = lossless_format(Field(frames.dtype, frames.shape[1:]))
    options = {"compress_level": 1} if kind == "PNG" else {"compression": "tiff_adobe_deflate"}
    planes = frames[..., 0] if frames.shape[3:] == (1,) else frames
    files = [io.BytesIO() for _ in frames]

    def encode(at: int) -> None:
        Image.fromarray(np.ascontiguousarray(planes[at])).save(files[at], kind, **options)

    on_all_cores(encode, range(len(frames)))
    return [each.getvalue() for each in files]
