"""Read the numbers of any message: all of them, or those at field paths."""

import array
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath, field_names, type_name
from replay_buffer_ros.store import MAX_AXES, Array

# Left out when a whole message is taken as numbers.
_NOT_VALUES = ("header", "stamp", "layout", "structure_needs_at_least_one_member")


def read_fields(message: Any, paths: Sequence[FieldPath]) -> Array:
    value = join([field(path, message) for path in paths]) if paths else _whole_message(message)
    return value.astype(np.float32, copy=False) if type_name(message) == "Float32" else value


def field(path: FieldPath, message: Any) -> Array:
    return np.atleast_1d(numbers(path.get(message)))


def join(values: Sequence[Array]) -> Array:
    return values[0] if len(values) == 1 else np.concatenate([each.ravel() for each in values])


def _whole_message(message: Any) -> Array:
    if not type_name(message).endswith("MultiArray") or "layout" not in field_names(message):
        return numbers(message)
    values = numbers(message.data)[message.layout.data_offset :]
    shape = [dimension.size for dimension in message.layout.dim]
    fits = 0 < len(shape) <= MAX_AXES and 0 < math.prod(shape) == values.size
    return values.reshape(shape) if fits else values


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
        for name in field_names(value):
            if name not in _NOT_VALUES and not name.endswith("covariance"):
                item = getattr(value, name)
                yield from (item,) if type(item) is float else leaves(item)


def numbers(value: Any) -> Array:
    """Return all numbers in a value as one vector, in a type that holds them exactly."""
    if isinstance(value, np.ndarray):
        return value
    found = list(leaves(value))
    if all(type(each) is float for each in found):
        return np.array(found)
    return np.concatenate([np.atleast_1d(np.asarray(each)) for each in found])
