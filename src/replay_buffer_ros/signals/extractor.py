"""Take the configured numbers out of a message, and check them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import type_name
from replay_buffer_ros.config.signals import Reading, Signal
from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.signals.cloud import CloudReader
from replay_buffer_ros.signals.fields import FieldsReader
from replay_buffer_ros.signals.image import ImageReader
from replay_buffer_ros.signals.joints import JogReader, JointsReader
from replay_buffer_ros.signals.keeping import Keeping
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.reader import Meaning, Reader
from replay_buffer_ros.signals.scan import RangeReader, ScanReader
from replay_buffer_ros.signals.tf import TransformReader
from replay_buffer_ros.signals.trajectory import TrajectoryReader
from replay_buffer_ros.store import Array, cast_exactly

_READERS: dict[str, type[Reader]] = {
    "JointState": JointsReader,
    "JointJog": JogReader,
    "JointTrajectory": TrajectoryReader,
    "LaserScan": ScanReader,
    "Range": RangeReader,
    "Chain": TransformReader,
}
_OF_WHOLE_MESSAGES: dict[str, type[Reader]] = {
    **dict.fromkeys(("Image", "CompressedImage", "Picture"), ImageReader),
    "PointCloud2": CloudReader,
}
_SPECIAL_KEYS = {key: each.kind for each in (ImageReader, CloudReader) for key in each.keys}
_MAX_NAMES = 256


class Extractor:
    """The first value fixes shape, type, unit and frame, unless the config or the buffer has."""

    def __init__(
        self, label: str, signal: Signal, period: int = 0, is_column: bool = False
    ) -> None:
        """`is_column` is for an observation that has no other part, and so may be encoded."""
        self.label = label
        self.signal = signal
        frame = None if signal.frame in (None, "any") else signal.frame
        self.meaning = Meaning(joints=signal.joints, frame=frame)
        self.shape = None if signal.shape is None else tuple(signal.shape)
        self.dtype = None if signal.dtype is None else np.dtype(signal.dtype)
        self.keeping = Keeping(label, signal) if is_column and isinstance(signal, Reading) else None
        self._period = period
        self._readers: dict[type, Reader] = {}

    def __call__(self, messages: Iterable[Message], until: int | None = None) -> Any:
        """Return the first message's array or `Frame`. The others supply joints that it lacks."""
        older = iter(messages)
        message = next(older)
        try:
            reader = self.reader_of(message.content)
            keeping = self.keeping if isinstance(reader, ImageReader) else None
            if keeping and (jpeg := keeping.as_sent(message.content)):
                blank = np.broadcast_to(np.uint8(0), jpeg[1])
                self._describe(reader, message.content, blank)
                return keeping.of_jpeg(jpeg[0], self._check(blank).shape)
            ahead = message.ahead.get(self) if message.ahead else None
            value = reader.read(message, older, until) if ahead is None else ahead.result()
            self._describe(reader, message.content, value)
            return keeping.of_pixels(self._check(value)) if keeping else self._check(value)
        except (UnusableError, InvalidInputError) as error:
            reason = getattr(error, "reason", "bad message")
            raise UnusableError(f"{self.label}: {self.signal.topic}: {error}", reason) from None

    def accept(self, value: Array) -> Array:
        """Check a value that no message gave."""
        try:
            return self._check(value)
        except (UnusableError, InvalidInputError) as error:
            raise UnusableError(
                f"{self.label}: {error}", getattr(error, "reason", "bad message")
            ) from None

    def read(self, messages: Iterable[Message]) -> Array:
        """Return the value without checking it."""
        older = iter(messages)
        message = next(older)
        return self.reader_of(message.content).read(message, older, None)

    def runs_at(self, message: Message, time: int) -> bool:
        """Whether a command is still being carried out, by its own account."""
        try:
            return self.reader_of(message.content).runs_at(message, time)
        except UnusableError:
            return False

    def reader_of(self, content: Any) -> Reader:
        if (reader := self._readers.get(type(content))) is None:
            name, signal = type_name(content), self.signal
            usual = _READERS.get(name, JointsReader if signal.joints else FieldsReader)
            kind = usual if signal.fields else _OF_WHOLE_MESSAGES.get(name, usual)
            for key, needed in _SPECIAL_KEYS.items():
                if getattr(signal, key, None) and key not in kind.keys:
                    raise UnusableError(f"{key} needs a whole {needed}, not a {name}")
            reader = self._readers[type(content)] = kind(signal, self.meaning, self._period)
        return reader

    def _describe(self, reader: Reader, content: Any, value: Array) -> None:
        meaning = self.meaning
        frame = None if self.signal.frame == "any" else reader.frame(content)
        if frame and meaning.frame and frame != meaning.frame:
            raise UnusableError(
                f"sent frame {frame!r}, but {meaning.frame!r} is stored; if they are the same "
                "thing, add `frame: any`",
                "wrong frame",
            )
        meaning.frame = meaning.frame or frame
        if meaning.kind is None and self.shape in (None, value.shape):
            meaning.kind, meaning.unit = reader.kind, meaning.unit or reader.unit(content)
            is_short = value.size <= _MAX_NAMES or value.ndim > 1
            meaning.names = reader.names(content) if is_short else None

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
            raise UnusableError(self._first(value, ~np.isfinite(value)), "not finite")
        stored = value if self.dtype is None else cast_exactly("it", value, self.dtype)
        if self.signal.bounds:
            # A bound is rounded as the value was: float32's 0.1 is a little over 0.1.
            self._check_bounds(stored if stored.itemsize < value.itemsize else value)
        value = stored
        self.shape, self.dtype = value.shape, value.dtype
        return value

    def _check_bounds(self, value: Array) -> None:
        pairs = self.signal.bounds or []
        if len(pairs) not in (1, value.size):
            raise UnusableError(f"sent {value.size} numbers, but bounds has {len(pairs)} pairs")
        with np.errstate(over="ignore"):  # a bound may be inf as float32
            low, high = np.array(pairs, value.dtype if value.dtype.kind == "f" else float).T
        if (outside := (value.ravel() < low) | (value.ravel() > high)).any():
            pair = list(pairs[int(outside.argmax()) % len(pairs)])
            raise UnusableError(f"{self._first(value, outside)}, outside {pair}", "out of bounds")

    def _first(self, value: Array, is_wrong: Array) -> str:
        at, names = int(is_wrong.argmax()), self.meaning.names or ()
        return f"sent {value.flat[at]}" + (f" in {names[at]}" if len(names) == value.size else "")
