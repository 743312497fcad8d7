"""Read the numbers of any message: all of them, or those at field paths."""

import array
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath, field_names, type_name
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.reader import Reader
from replay_buffer_ros.store import MAX_AXES, Array

# Left out when a whole message is taken as numbers.
_NOT_VALUES = ("header", "stamp", "layout", "structure_needs_at_least_one_member")
IMU_PARTS = ("orientation", "angular_velocity", "linear_acceleration")
_VALUE_FIELDS: dict[type, tuple[str, ...]] = {}


class FieldsReader(Reader):
    kind = "fields"

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        return self.values(message.content)

    def values(self, content: Any) -> Array:
        kind, paths = type_name(content), self.paths
        if kind == "Imu":
            for part in unmeasured(content):
                if not paths or any(path.steps[0] == part for path in paths):
                    raise UnusableError(
                        f"its covariance says that {part} is not measured; leave it out of fields"
                    )
        value = join([field(path, content) for path in paths]) if paths else _whole_message(content)
        return value.astype(np.float32, copy=False) if kind == "Float32" else value

    def names(self, content: Any) -> list[str] | None:
        if self.paths:
            return [
                name
                for path in self.paths
                for name, _ in named_numbers(path.get(content), path.text)
            ]
        return None if _is_multi_array(content) else [name for name, _ in named_numbers(content)]


def unmeasured(imu: Any) -> list[str]:
    return [part for part in IMU_PARTS if getattr(imu, f"{part}_covariance")[0] == -1]


def field(path: FieldPath, message: Any) -> Array:
    return np.atleast_1d(numbers(path.get(message)))


def join(values: Sequence[Array]) -> Array:
    return values[0] if len(values) == 1 else np.concatenate([each.ravel() for each in values])


def _is_multi_array(message: Any) -> bool:
    return type_name(message).endswith("MultiArray") and "layout" in field_names(message)


def _whole_message(message: Any) -> Array:
    if _is_multi_array(message):
        return _laid_out(numbers(message.data)[message.layout.data_offset :], message.layout.dim)
    if reason := unreadable_part(message):
        hint = (
            "name two frames with `tf`"
            if type_name(message) == "TFMessage"
            else "pick from it with `fields`"
        )
        raise UnusableError(
            f"a {type_name(message)} cannot be read as a whole, since {reason}; {hint}"
        )
    return numbers(message)


def unreadable_part(message: Any) -> str | None:
    """Why a message's numbers, taken in order, would not mean the same from one to the next."""
    names = value_fields(message)
    for name in names:
        value = getattr(message, name)
        if name == "data" and len(names) > 1 and getattr(value, "itemsize", 0) == 1:
            return "its data is encoded"
        for first in value[:1] if isinstance(value, list) else ():
            if any(isinstance(getattr(first, each), str) for each in value_fields(first)):
                return f"its {name} are told apart by name"
    return None


def _laid_out(values: Array, dimensions: Sequence[Any]) -> Array:
    """A dimension's stride is the distance between the items of the one before it."""
    shape = [each.size for each in dimensions]
    if not (0 < len(shape) <= MAX_AXES and all(shape)):
        return values
    if math.prod(shape) == values.size:  # no room for padding, and many leave the strides wrong
        return values.reshape(shape)
    steps = [*(each.stride for each in dimensions[1:]), 1]
    nested = all(a >= size * b for a, size, b in zip(steps, shape[1:], steps[1:], strict=False))
    last = sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    if not nested or not last < values.size <= dimensions[0].stride:
        return values
    strides = [step * values.itemsize for step in steps]
    return np.lib.stride_tricks.as_strided(np.ascontiguousarray(values), shape, strides).copy()


def value_fields(message: Any) -> tuple[str, ...]:
    if (names := _VALUE_FIELDS.get(type(message))) is None:
        wanted = (
            n for n in field_names(message) if n not in _NOT_VALUES and not n.endswith("covariance")
        )
        names = _VALUE_FIELDS[type(message)] = tuple(wanted)
    return names


def leaves(value: Any) -> Iterator[Any]:
    """Yield the numbers and arrays of numbers in a value, in field order."""
    if isinstance(value, bytes):  # rclpy's form of `byte`
        yield from value
    elif isinstance(value, int | float | np.ndarray | np.generic | array.array):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        for name in value_fields(value):
            item = getattr(value, name)
            yield from (item,) if type(item) is float else leaves(item)


def named_numbers(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the path and value of each number, in the order of `numbers`."""
    if isinstance(value, int | float | np.generic):
        yield path, value
    elif isinstance(value, bytes | np.ndarray | array.array | list | tuple):
        for index, item in enumerate(value):
            yield from named_numbers(item, f"{path}[{index}]")
    else:
        for name in value_fields(value):
            yield from named_numbers(getattr(value, name), f"{path}.{name}".lstrip("."))


def numbers(value: Any) -> Array:
    """Return all numbers in a value as one vector, in a type that holds them exactly."""
    if isinstance(value, np.ndarray):
        return value
    found = list(leaves(value))
    if all(type(each) is float for each in found):
        return np.array(found)
    return np.concatenate([np.atleast_1d(np.asarray(each)) for each in found])
