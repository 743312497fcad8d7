"""What a row holds, and the conversion of users' values to it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import InvalidInputError, printable

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = NDArray[np.int64]
FieldSpec: TypeAlias = tuple[DTypeLike, Sequence[int]]

# Bits of the `flags` column.
FIRST = 1
TERMINATED = 2
TRUNCATED = 4

# An id is, from the low bits up: the row, the writer's session, the sampler's buffer number.
ROW_BITS = 40
SESSION_BITS = 16
ROW_MASK = (1 << ROW_BITS) - 1
BUFFER_SHIFT = ROW_BITS + SESSION_BITS
MAX_BUFFERS = 1 << (63 - BUFFER_SHIFT)

MAX_FIELD_BYTES = 64 << 20
MAX_FIELDS = 256
MAX_AXES = 63 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 31  # NumPy's, less time
MAX_EVENT_CLASSES = 32
_SMALLEST_IMAGE = 8


@dataclass(frozen=True)
class Field:
    """The type and shape of one column's value in one row."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()

    @classmethod
    def parse(cls, what: str, spec: FieldSpec) -> Self:
        try:
            dtype, sizes = np.dtype(spec[0]), list(spec[1])
        except (TypeError, ValueError, LookupError, OverflowError, SyntaxError):
            raise InvalidInputError(
                f"{what} must be (dtype, shape), such as ('float32', (8,)), not {spec!r}"
            ) from None
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise InvalidInputError(f"{what} has dtype {dtype}; use a bool, integer or float type")
        check_count(f"the number of axes of {what}", len(sizes), most=MAX_AXES)
        shape = tuple(check_count(f"each size in the shape of {what}", n, 1) for n in sizes)
        parsed = cls(np.dtype(dtype.name), shape)
        check_count(f"the number of bytes in {what}", parsed.nbytes, most=MAX_FIELD_BYTES)
        return parsed

    @cached_property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether it looks like [height, width] or [height, width, channels]."""
        side = min(self.shape[:2]) if len(self.shape) in (2, 3) else 0
        return side >= _SMALLEST_IMAGE and max(self.shape[2:], default=1) <= side

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"

    def encode(self, what: str, value: ArrayLike) -> bytes:
        if type(value) is np.ndarray and value.dtype == self.dtype and value.shape == self.shape:
            return value.tobytes()
        return self.coerce(what, value).tobytes()

    def coerce(self, what: str, value: ArrayLike, rows: int | None = None) -> Array:
        """Convert one value, or `rows` of them. Only the rounding of floats may change one."""
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"{what} is not an array of numbers: {error}") from None
        leading = () if rows is None else (rows,)
        shape = leading + self.shape
        if array.shape != shape:
            if self.shape not in ((), (1,)) or array.shape not in (leading, (*leading, 1)):
                raise InvalidInputError(f"{what} has shape {array.shape}, but {shape} is needed")
            array = array.reshape(shape)
        return cast_exactly(what, array, self.dtype)


def cast_exactly(what: str, array: Array, dtype: np.dtype[Any]) -> Array:
    """Change the type, refusing overflow and any change to a value that is to be whole."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise InvalidInputError(f"{what} must be numbers, not {array.dtype.name} values")
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    changed = np.isinf(cast) & np.isfinite(array) if dtype.kind == "f" else cast != array
    if changed.any():
        raise InvalidInputError(f"{what} holds {array[changed][0]}, which {dtype} cannot store")
    return cast


REWARD = Field(np.dtype("float32"))
_BOOKKEEPING = {
    "episode": "int64",
    "step": "uint32",
    "stamp_ns": "int64",
    "events": "uint32",
    "provenance": "uint32",
    "flags": "uint8",
    "checksum": "uint64",
    "valid": "bool",  # last, because readers take it to mean that the row is written
}


@dataclass(frozen=True)
class Schema:
    """The columns of a buffer. `definitions` says what the values mean, as JSON."""

    observation: Mapping[str, Field]
    action: Field
    has_reward: bool = True
    extras: Mapping[str, Field] = field(default_factory=dict)
    definitions: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(
        cls,
        observation: Mapping[str, FieldSpec],
        action: FieldSpec,
        reward: bool = True,
        extras: Mapping[str, FieldSpec] | None = None,
        definitions: Mapping[str, Any] | None = None,
    ) -> Self:
        if not observation:
            raise InvalidInputError("observation needs at least one name: {name: (dtype, shape)}")
        return cls(
            _parse_group("observation", observation),
            Field.parse("action", action),
            bool(reward),
            _parse_group("extra", extras or {}),
            definitions or {},
        )

    def to_json(self) -> dict[str, Any]:
        """Return the arguments of `parse`."""

        def spec(column: Field) -> list[Any]:
            return [column.dtype.name, list(column.shape)]

        return {
            "observation": {name: spec(column) for name, column in self.observation.items()},
            "action": spec(self.action),
            "reward": self.has_reward,
            "extras": {name: spec(column) for name, column in self.extras.items()},
            "definitions": dict(self.definitions),
        }

    @cached_property
    def values(self) -> dict[str, Field]:
        """The columns that hold the user's data, by their path in a region."""
        return {
            **{f"observation/{name}": column for name, column in self.observation.items()},
            "action": self.action,
            **({"reward": REWARD} if self.has_reward else {}),
            **{f"extra/{name}": column for name, column in self.extras.items()},
        }

    @cached_property
    def columns(self) -> dict[str, Field]:
        """Every column, in the order in which a row is written and hashed."""
        return self.values | {name: Field(np.dtype(kind)) for name, kind in _BOOKKEEPING.items()}

    @cached_property
    def row_bytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())


def _parse_group(what: str, specs: Mapping[str, FieldSpec]) -> dict[str, Field]:
    if not isinstance(specs, Mapping):
        raise InvalidInputError(f"{what} must map names to (dtype, shape), not be {specs!r}")
    check_count(f"the number of {what} names", len(specs), most=MAX_FIELDS)
    return {
        check_name(what, name): Field.parse(f"{what} {name!r}", spec)
        for name, spec in specs.items()
    }


def differences(stored: object, given: object, path: str = "") -> list[str]:
    """List where two JSON values differ, for a message."""
    if isinstance(stored, Mapping) and isinstance(given, Mapping):
        return [
            line
            for key in {**stored, **given}
            for line in differences(stored.get(key), given.get(key), f"{path}.{key}".lstrip("."))
        ]
    if isinstance(stored, list) and isinstance(given, list) and len(stored) == len(given) == 1:
        return differences(stored[0], given[0], path)
    return [] if stored == given else [f"{printable(path)} was {stored!r} and is now {given!r}"]
