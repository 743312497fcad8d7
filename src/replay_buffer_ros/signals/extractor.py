"""Take the configured numbers out of a message, and check them."""

import math
from collections.abc import Iterable

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath, type_name
from replay_buffer_ros.config.models import Signal
from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.signals.fields import read_fields
from replay_buffer_ros.signals.image import compressed_image, raw_image
from replay_buffer_ros.signals.joints import JOINT_TYPES, Joints
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.scan import read_scan
from replay_buffer_ros.store import Array, cast_exactly

_IMAGES = {"Image": raw_image, "CompressedImage": compressed_image}


class Extractor:
    """The first value fixes the shape and type, unless the config or the buffer has."""

    def __init__(self, label: str, signal: Signal) -> None:
        self.label = label
        self.signal = signal
        self.joints = Joints(signal.joints)
        self.shape = None if signal.shape is None else tuple(signal.shape)
        self.dtype = None if signal.dtype is None else np.dtype(signal.dtype)
        self._paths = [FieldPath(text) for text in signal.fields]

    def __call__(self, messages: Iterable[Message]) -> Array:
        """Read the first message. The others supply only the joints that it lacks."""
        try:
            with np.errstate(over="ignore"):  # `bounds` and `no_return` may be inf as float32
                value = self._check(self.read(messages))
        except (UnusableError, InvalidInputError) as error:
            reason = getattr(error, "reason", "bad message")
            raise UnusableError(f"{self.label}: {self.signal.topic}: {error}", reason) from None
        self.shape, self.dtype = value.shape, value.dtype
        return value

    def read(self, messages: Iterable[Message]) -> Array:
        """Return the value without checking it."""
        remaining = iter(messages)
        message = next(remaining).content
        kind, paths = type_name(message), self._paths
        if kind in _IMAGES and not paths:
            return _IMAGES[kind](message, self.signal.resize)
        if self.signal.resize:
            raise UnusableError(f"resize needs a whole image, not a {kind}")
        if kind in JOINT_TYPES or self.signal.joints:
            return self.joints.read(paths, message, (each.content for each in remaining))
        if kind == "LaserScan":
            return read_scan(message, paths, self.signal.no_return)
        return read_fields(message, paths)

    def _check(self, value: Array) -> Array:
        if not value.size:
            raise UnusableError("the message has no numbers there")
        if self.shape is not None and value.shape != self.shape:
            if value.size != math.prod(self.shape) or value.ndim > 1 < len(self.shape):
                raise UnusableError(
                    f"sent shape {list(value.shape)}, but {list(self.shape)} is stored",
                    "wrong shape",
                )
            value = value.reshape(self.shape)
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise UnusableError(f"sent {value[~np.isfinite(value)][0]}", "not finite")
        if bounds := self.signal.bounds:
            outside = (value < bounds[0]) | (value > bounds[1])
            if outside.any():
                raise UnusableError(
                    f"sent {value[outside][0]}, outside {list(bounds)}", "out of bounds"
                )
        return value if self.dtype is None else cast_exactly("it", value, self.dtype)
