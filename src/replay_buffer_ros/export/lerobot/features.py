"""The buffer's columns under LeRobot's names, types and shapes."""

import io
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.rows import arrow_column
from replay_buffer_ros.store import Array

_IMAGES = "observation.images."
_STATE = "observation.state"
_MAX_AXES = 5
# LeRobot's learners stop bootstrapping at `next.done`, so a timeout must not set it.
_RENAMED = {"reward": "next.reward", "terminated": "next.done", "truncated": "next.truncated"}
_OF_THE_SOURCE = ("id", "buffer", "episode", "step")


def as_features(columns: dict[str, Array]) -> dict[str, Array]:
    features = {}
    for name, values in columns.items():
        if name.startswith("observation.") and _is_rgb(values):
            name = _IMAGES + name.removeprefix("observation.").removeprefix("images.")
        name = f"source.{name}" if name in _OF_THE_SOURCE else _RENAMED.get(name, name)
        if name in features:
            raise InvalidInputError(f"two observations would both become LeRobot's {name!r}")
        features[name] = values[:, 0] if values.shape[1:] == (1,) else values
    vectors = [v for name, v in features.items() if name.startswith("observation.") and v.ndim <= 2]
    if vectors and _STATE not in features:  # the only vector that LeRobot's policies read
        features[_STATE] = np.column_stack([each.astype(np.float32) for each in vectors])
        if features[_STATE].shape[1] == 1:
            features[_STATE] = features[_STATE][:, 0]
    return features


def is_image(name: str, values: Array) -> bool:
    return name.startswith(_IMAGES) and _is_rgb(values)


def _is_rgb(values: Array) -> bool:
    return bool(values.dtype == np.uint8 and values.ndim == 4 and values.shape[3] == 3)


def describe(name: str, values: Array) -> dict[str, Any]:
    """The feature's entry in `meta/info.json`."""
    shape = list(values.shape[1:]) or [1]
    if len(shape) > _MAX_AXES:
        raise InvalidInputError(f"{name} has {len(shape)} axes; LeRobot takes at most {_MAX_AXES}")
    if is_image(name, values):
        return {"dtype": "image", "shape": shape, "names": ["height", "width", "channels"]}
    return {"dtype": values.dtype.name, "shape": shape, "names": None}


def encode(name: str, values: Array) -> pa.Array:
    """Images become PNG, which keeps every pixel and needs no video codec."""
    if not is_image(name, values):
        return arrow_column(values)
    files = pa.array(map(_png, values), pa.binary())
    return pa.StructArray.from_arrays([files, pa.nulls(len(files), pa.string())], ["bytes", "path"])


def _png(pixels: Array) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG", compress_level=1)
    return file.getvalue()
