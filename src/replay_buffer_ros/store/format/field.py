"""One column's type, and the conversion of users' values to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from replay_buffer_ros.checks import check_count
from replay_buffer_ros.errors import InvalidInputError

type Array = NDArray[Any]
type Rows = NDArray[np.int64]
type FieldSpec = tuple[DTypeLike, Sequence[int]]

MAX_FIELD_BYTES = 64 << 20
MAX_AXES = 63 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 31  # NumPy's, less time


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
