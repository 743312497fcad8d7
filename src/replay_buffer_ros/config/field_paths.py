"""Paths such as `twist.linear.x` or `ranges[0:180:2]`, for rclpy's and rosbags' messages alike."""

import array
import dataclasses
import re
from functools import reduce
from typing import Any

import numpy as np

from replay_buffer_ros.errors import InvalidInputError, UnusableError, suggest

MAX_PATH_LENGTH = 500
_INDEX = r"\[ *(?:-?\d{1,9}|(?:-?\d{1,9})?:(?:-?\d{1,9})?(?::(?:-?[1-9]\d{0,8})?)?) *\]"
_PART = rf"[A-Za-z]\w*(?:{_INDEX})*"
_PATH = re.compile(rf"{_PART}(?:\.{_PART})*", re.ASCII)
_SEQUENCES = (list, tuple, np.ndarray, array.array)
_FIELD_NAMES: dict[type, tuple[str, ...]] = {}


def field_names(message: Any) -> tuple[str, ...]:
    """Return a message's fields in order, or none for a value that is not a message."""
    kind = type(message)
    if kind not in _FIELD_NAMES:
        if dataclasses.is_dataclass(kind):  # rosbags also lists constants, which have defaults
            names = [f.name for f in dataclasses.fields(kind) if f.default is dataclasses.MISSING]
        else:
            names = list(getattr(kind, "get_fields_and_field_types", dict)())
        _FIELD_NAMES[kind] = tuple(names)
    return _FIELD_NAMES[kind]


def type_name(message: Any) -> str:
    """Such as "Image". rosbags names the class sensor_msgs__msg__Image."""
    return type(message).__name__.rpartition("__")[2]


class FieldPath:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_PATH_LENGTH:
            raise InvalidInputError(f"a field path may have {MAX_PATH_LENGTH} characters")
        if not _PATH.fullmatch(text):
            raise InvalidInputError(f"{text!r:.80} is not a field path like pose.x or ranges[0:90]")
        self.text = text.replace(" ", "")
        self.steps: list[str | int | slice] = []
        for name, index in re.findall(r"([A-Za-z]\w*)|\[(.*?)\]", self.text):
            if ":" in index:
                self.steps.append(slice(*(int(n) if n else None for n in index.split(":"))))
            else:
                self.steps.append(name or int(index))

    def get(self, message: Any) -> Any:
        return self.follow(self._body(message), 0)

    def set(self, message: Any, number: float) -> None:
        """For a path of names that leads to one number."""
        *outer, last = map(str, self.steps)
        holder = reduce(getattr, outer, self._body(message))
        setattr(holder, last, type(getattr(holder, last))(number))

    def _body(self, message: Any) -> Any:
        if self.steps[0] not in field_names(message) and type_name(message).endswith("Stamped"):
            return getattr(message, field_names(message)[-1])  # linear.x of a TwistStamped
        return message

    def follow(self, value: Any, start: int) -> Any:
        """Apply the steps from number `start` on."""
        for step in self.steps[start:]:
            value = self._member(value, step) if isinstance(step, str) else self._item(value, step)
        return value

    def _member(self, value: Any, name: str) -> Any:
        if name in (names := field_names(value)):
            return getattr(value, name)
        if isinstance(value, list):
            return [self._member(item, name) for item in value]
        raise UnusableError(f"{type_name(value)} has no field {name!r}; {suggest(name, names)}")

    def _item(self, value: Any, index: int | slice) -> Any:
        if not isinstance(value, _SEQUENCES):
            raise UnusableError(f"{self.text} indexes a {type_name(value)}, which is not a list")
        if isinstance(index, int) and not -len(value) <= index < len(value):
            raise UnusableError(f"{self.text} is past the end of its {len(value)} values")
        return (np.asarray(value) if isinstance(value, array.array) else value)[index]
