"""Our ROS types, and the conversion of batches and errors to and from them."""

import array
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from replay_buffer_ros.errors import (
    InvalidInputError,
    NotFoundError,
    NotReadyError,
    RateLimitedError,
    ReplayBufferError,
)
from replay_buffer_ros.nodes.interface_build import provide_interfaces
from replay_buffer_ros.store.schema import Array

provide_interfaces()

from replay_buffer_ros.msg import Tensor  # noqa: E402
from replay_buffer_ros.srv import Named, Sample, SetProvenance, UpdatePriorities  # noqa: E402

__all__ = ["Named", "Sample", "SetProvenance", "Tensor", "UpdatePriorities"]

_ERRORS: dict[int, type[ReplayBufferError]] = {
    Sample.Response.RATE_LIMITED: RateLimitedError,
    Sample.Response.NOT_READY: NotReadyError,
    Sample.Response.INVALID: InvalidInputError,
}


def packed(code: str, values: Array) -> "array.array[Any]":
    """Return the one form of a sequence that rclpy takes without visiting each element."""
    sequence = array.array(code)
    sequence.frombytes(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return sequence


def to_tensors(batch: Mapping[str, Array]) -> list[Any]:
    return [
        Tensor(name=name, dtype=v.dtype.str, shape=array.array("I", v.shape), data=packed("B", v))
        for name, v in batch.items()
    ]


def from_tensors(tensors: Iterable[Any]) -> dict[str, Array]:
    return {t.name: np.frombuffer(t.data, t.dtype).reshape(t.shape) for t in tensors}


def report(error: Exception, response: Any) -> None:
    codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
    other = Sample.Response.INVALID if isinstance(error, NotFoundError) else Sample.Response.FAILED
    response.status, response.message = next(codes, other), describe(error)


def describe(error: Exception) -> str:
    text = str(error) if isinstance(error, ReplayBufferError) else repr(error)
    return text.encode(errors="replace").decode()[:2000]


def raise_reported(response: Any) -> None:
    if response.status != Sample.Response.OK:
        raise _ERRORS.get(response.status, ReplayBufferError)(response.message)
