"""The schema that a config will lead to, as far as can be told before any message is seen."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.config.signals import Signal
from replay_buffer_ros.recording.target import PROPOSAL
from replay_buffer_ros.store import Field, FieldSpec, Schema

# By ROS convention these are single numbers. Any other name may be an array or a whole message.
_COORDINATES = ("x", "y", "z", "w")


class Expectation(NamedTuple):
    schema: Schema  # a column with only unknown parts has one byte
    unknown: list[str]  # the parts whose size only a message can tell
    assumed: list[str]


def expect_schema(config: Config) -> Expectation:
    unknown: list[str] = []
    assumed: list[str] = []

    def column(label: str, signals: Sequence[Signal]) -> FieldSpec:
        parts = []
        for signal in signals:
            if name := getattr(signal, "next", None):
                parts.append(Field.parse(label, observation[name]))
                continue
            if (shape := _shape(signal)) is None:
                unknown.append(f"{label} ({signal.topic})")
                continue
            part = Field(
                np.dtype(
                    signal.dtype
                    or (
                        "uint8"
                        if signal.resize or signal.crop or getattr(signal, "store", None)
                        else "float32"
                        if signal.points
                        else "float64"
                    )
                ),
                shape,
            )
            if signal.dtype is None or (signal.resize and signal.shape is None):
                assumed.append(f"{label} ({signal.topic}) is {part}")
            parts.append(part)
        if len(parts) == 1:
            return parts[0].dtype, parts[0].shape
        joined = sum(math.prod(part.shape) for part in parts) or 1
        return np.result_type(bool, *(part.dtype for part in parts)), (joined,)

    observation = {
        name: column(f"observation {name!r}", signals)
        for name, signals in config.observation.items()
    }
    cameras = {
        name: {"store": store}
        for name, (signal, *_) in config.observation.items()
        if (store := signal.store) and len(observation[name][1]) in (2, 3)
    }
    action = column("action", config.action)
    extras = {}
    if config.intervention and config.intervention.proposal:
        extras[PROPOSAL] = (np.result_type(action[0], np.float32), action[1])
    return Expectation(
        Schema.parse(observation, action, config.reward is not None, extras, None, cameras),
        unknown,
        assumed,
    )


def _shape(signal: Signal) -> tuple[int, ...] | None:
    if signal.shape is not None:
        return tuple(signal.shape)
    if signal.tf or signal.points:
        return (signal.points, 3) if signal.points else (7,)
    if signal.resize or signal.crop:
        return (*(signal.resize or (signal.crop or ())[2:]), 3)
    if signal.joints:
        return (len(signal.joints) * max(len(signal.fields), 1),)
    sizes = [_size(FieldPath(text)) for text in signal.fields]
    return (sum(sizes),) if sizes and all(sizes) else None


def _size(path: FieldPath) -> int:
    """How many numbers a field path selects, or 0 if that depends on the message."""
    *outer, last = path.steps
    if any(isinstance(step, slice) for step in outer):
        return 0
    if isinstance(last, slice):
        start, stop, stride = last.start or 0, last.stop or 0, last.step or 1
        return len(range(start, stop, stride)) if min(start, stop, stride) >= 0 else 0
    return int(isinstance(last, int) or last in _COORDINATES)
