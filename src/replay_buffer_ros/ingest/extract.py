"""Take the configured numbers, or a yes or no, out of a message."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.ingest.config import Signal
from replay_buffer_ros.ingest.field_paths import (
    FieldPath,
    UnusableError,
    field_names,
    leaves,
    numbers,
    type_name,
)
from replay_buffer_ros.ingest.images import compressed_image, raw_image
from replay_buffer_ros.ingest.messages import Message
from replay_buffer_ros.store import MAX_AXES, Array, cast_exactly

_IMAGES = {"Image": raw_image, "CompressedImage": compressed_image}
_DEFAULT_PATHS = {
    "LaserScan": FieldPath("ranges"),
    "JointState": FieldPath("position"),
    "JointTrajectory": FieldPath("points[0].positions"),
}
_JOINT_NAMES = {"JointState": "name", "JointTrajectory": "joint_names", "JointJog": "joint_names"}


class Extractor:
    """The first value fixes the shape and type, unless the config or the buffer has."""

    def __init__(self, label: str, signal: Signal) -> None:
        self.label = label
        self.signal = signal
        self.joints = signal.joints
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
        if not paths and kind in _DEFAULT_PATHS:
            paths = [_DEFAULT_PATHS[kind]]
        if kind in _JOINT_NAMES or self.signal.joints:
            return self._by_joint(paths, message, (each.content for each in remaining))
        if not paths:
            value = _whole_message(message)
        elif len(paths) == 1:
            value = self._field(paths[0], message)
        else:
            value = np.concatenate([self._field(path, message) for path in paths])
        return value.astype(np.float32, copy=False) if kind == "Float32" else value

    def _field(self, path: FieldPath, message: Any) -> Array:
        if path.steps[0] != "ranges" or type_name(message) != "LaserScan":
            return np.atleast_1d(numbers(path.get(message)))
        ranges, low, high = np.asarray(message.ranges), message.range_min, message.range_max
        far = high if self.signal.no_return is None else self.signal.no_return
        if not high > low:  # a driver that leaves its limits unset
            low, high = 0, math.inf
            if self.signal.no_return is None:
                far = math.nan
        valid = (ranges >= low) & (ranges <= high) & (ranges > 0) & np.isfinite(ranges)
        return np.atleast_1d(path.follow(np.where(valid, ranges, ranges.dtype.type(far)), 1))

    def _by_joint(self, paths: Sequence[FieldPath], newest: Any, older: Iterable[Any]) -> Array:
        if self.joints is None:
            older = list(older)
            self.joints = sorted({n for each in (newest, *older) for n in _names(each)}) or None
        if not paths:
            raise UnusableError(f"give the fields of {type_name(newest)} that hold joint values")
        if self.joints is None:  # no names, so the order is all there is
            return np.concatenate([numbers(path.get(newest)) for path in paths])
        if self.signal.joints is None and (new := set(_names(newest)) - set(self.joints)):
            raise UnusableError(f"joints {sorted(new)} are new; list those to store under joints")
        found: dict[str, list[Any]] = {}
        message, rest = newest, iter(older)
        while message is not None:
            names = _names(message)
            if any(name in self.joints and name not in found for name in names):
                columns = [numbers(path.get(message)) for path in paths]
                for path, column in zip(paths, columns, strict=True):
                    if len(column) != len(names):
                        raise UnusableError(
                            f"{path.text} has {len(column)} values for {len(names)} joints"
                        )
                found = dict(zip(names, np.array(columns).T, strict=True)) | found
            if not (missing := [name for name in self.joints if name not in found]):
                return np.array([found[name] for name in self.joints]).T.ravel()
            message = next(rest, None)
        raise UnusableError(f"no recent message has joints {missing}", "missing joint")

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


def _names(message: Any) -> list[str]:
    for field in ("name", "joint_names"):
        if field in field_names(message) and isinstance(names := getattr(message, field), list):
            return names
    raise UnusableError(f"a {type_name(message)} has no joint names")


def _whole_message(message: Any) -> Array:
    if not type_name(message).endswith("MultiArray") or "layout" not in field_names(message):
        return numbers(message)
    values = numbers(message.data)[message.layout.data_offset :]
    shape = [dimension.size for dimension in message.layout.dim]
    fits = 0 < len(shape) <= MAX_AXES and 0 < math.prod(shape) == values.size
    return values.reshape(shape) if fits else values


class Detector:
    """Whether a message says yes: a non-zero number, some text, or a list of contacts."""

    def __init__(self, label: str, topic: str, fields: Sequence[str]) -> None:
        self._label = f"{label}: {topic}"
        self._paths = [FieldPath(text) for text in fields]

    def __call__(self, message: Message) -> bool:
        try:
            content = message.content
            if self._paths:
                return any(_says_yes(path.get(content)) for path in self._paths)
        except UnusableError as error:
            raise UnusableError(f"{self._label}: {error}") from None
        values = [getattr(content, name) for name in field_names(content)]
        lists = [value for value in values if isinstance(value, list) and _holds_messages(value)]
        if type_name(content) == "String" or (lists and not hasattr(content, "data")):
            return any(map(bool, lists or values))
        found = list(leaves(content))
        return not (found or lists) or _says_yes(found)  # an Empty says yes by arriving


def _holds_messages(items: list[Any]) -> bool:
    return not items or bool(field_names(items[0]))


def _says_yes(value: Any) -> bool:
    if isinstance(value, str) or (isinstance(value, list) and _holds_messages(value)):
        return bool(value)
    return any(
        each != 0 if type(each) in (bool, int, float) else np.any(each) for each in leaves(value)
    )


def label_of(message: Message) -> str | float | bool:
    """The text or number of a message with one value, such as a String."""
    value = getattr(message.content, "data", None)
    if isinstance(value, str):
        return value[:1000]
    if isinstance(value, int | float) and math.isfinite(value):
        return value
    raise UnusableError(f"{message.topic} must carry one text or finite number as a label")
