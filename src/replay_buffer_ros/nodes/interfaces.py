"""Our ROS types, and the conversion of batches and errors to and from them."""

import array
from collections.abc import Callable, Mapping
from itertools import islice
from typing import Any

import numpy as np

from replay_buffer_ros.errors import (
    InvalidInputError,
    NotFoundError,
    NotReadyError,
    RateLimitedError,
    ReplayBufferError,
)
from replay_buffer_ros.nodes.compat.interface_build import provide_interfaces
from replay_buffer_ros.store import Array

provide_interfaces()

from replay_buffer_ros.srv import (  # noqa: E402
    Label,
    Mirror,
    Named,
    Sample,
    SetProvenance,
    StoreSteps,
    UpdatePriorities,
)

__all__ = ["Label", "Mirror", "Named", "Sample", "SetProvenance", "StoreSteps", "UpdatePriorities"]

_ALIGNMENT = 8
_ERRORS: dict[int, type[ReplayBufferError]] = {
    Sample.Response.RATE_LIMITED: RateLimitedError,
    Sample.Response.NOT_READY: NotReadyError,
    Sample.Response.INVALID: InvalidInputError,
}


def packed(code: str, *arrays: Array) -> "array.array[Any]":
    """Return the one form of a sequence that rclpy takes without visiting each element."""
    sequence = array.array(code)
    for values in arrays:
        sequence.frombytes(values.ravel().view(np.uint8).data)
        sequence.frombytes(bytes(-values.nbytes % _ALIGNMENT))
    return sequence


def fill_message(message: Any, batch: Mapping[str, Array]) -> None:
    columns = batch.values()
    message.names, message.dtypes = list(batch), [column.dtype.str for column in columns]
    message.shapes = array.array("I", [n for each in columns for n in (each.ndim, *each.shape)])
    message.data = packed("B", *columns)


def read_message(message: Any) -> dict[str, Array]:
    batch, sizes, offset = {}, iter(message.shapes), 0
    for name, dtype in zip(message.names, message.dtypes, strict=True):
        shape = tuple(islice(sizes, next(sizes)))
        column: Array = np.ndarray(shape, dtype, message.data, offset)
        batch[name], offset = column, offset + column.nbytes + -column.nbytes % _ALIGNMENT
    return batch


def report(error: Exception, response: Any) -> None:
    codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
    other = Sample.Response.INVALID if isinstance(error, NotFoundError) else Sample.Response.FAILED
    response.status, response.message = next(codes, other), describe(error)


def reporting(handler: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def serve(request: Any, response: Any) -> Any:
        try:
            return handler(request, response)
        except Exception as error:  # no request may stop the others
            report(error, response)
            return response

    return serve


def describe(error: Exception) -> str:
    text = str(error) if isinstance(error, ReplayBufferError) else repr(error)
    return text.encode(errors="replace").decode()[:2000]


def raise_reported(response: Any) -> None:
    if response.status != Sample.Response.OK:
        raise _ERRORS.get(response.status, ReplayBufferError)(response.message)
