"""What a row holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import InvalidInputError, printable
from replay_buffer_ros.store.format.camera import Camera
from replay_buffer_ros.store.format.field import Field, FieldSpec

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

MAX_FIELDS = 256
MAX_EVENT_CLASSES = 32


REWARD = Field(np.dtype("float32"))
_BOOKKEEPING = {
    "episode": "int64",
    "step": "uint32",
    "stamp_ns": "int64",
    "events": "uint32",
    "provenance": "uint32",
    "flags": "uint8",
    "checksum": "uint64",
}
_REFERENCE = Field(np.dtype("uint64"), (2,))  # an encoded frame's length and hash
FRAME_STARTS = "frame_starts"


def stopped(flags: Any, stops: Any) -> Any:
    """Where an episode simply stops, it is truncated. For arrays, and compiled for one row."""
    return flags | np.uint8(TRUNCATED) * (stops & (flags & TERMINATED == 0))


@dataclass(frozen=True)
class Schema:
    """The columns of a buffer. `definitions` says what the values mean, as JSON."""

    observation: Mapping[str, Field]
    action: Field
    has_reward: bool = True
    extras: Mapping[str, Field] = field(default_factory=dict)
    definitions: Mapping[str, Any] = field(default_factory=dict)
    measured_frame_bytes: int = 0  # for planning; it is not stored

    @classmethod
    def parse(
        cls,
        observation: Mapping[str, FieldSpec | Camera],
        action: FieldSpec,
        reward: bool = True,
        extras: Mapping[str, FieldSpec] | None = None,
        definitions: Mapping[str, Any] | None = None,
        cameras: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> Self:
        """`cameras` makes observations into cameras, as `to_json` describes them."""
        if not observation:
            raise InvalidInputError("observation needs at least one name: {name: (dtype, shape)}")
        fields = _parse_group("observation", observation)
        for name, keeping in (cameras or {}).items():
            fields[name] = Camera(fields[name].shape, dtype=fields[name].dtype, **keeping)
        if any(isinstance(each, Camera) for each in _parse_group("extra", extras or {}).values()):
            raise InvalidInputError("only an observation can be a Camera")
        return cls(
            fields,
            Field.parse("action", action),
            bool(reward),
            _parse_group("extra", extras or {}),
            definitions or {},
        )

    def to_json(self) -> dict[str, Any]:
        """Return the arguments of `parse`."""

        def spec(column: Field) -> list[Any]:
            return [column.dtype.name, list(column.shape)]

        cameras = {
            name: {"store": each.store, "quality": each.quality}
            for name, each in self.observation.items()
            if isinstance(each, Camera)
        }
        return {
            "observation": {name: spec(column) for name, column in self.observation.items()},
            "action": spec(self.action),
            "reward": self.has_reward,
            "extras": {name: spec(column) for name, column in self.extras.items()},
            "definitions": dict(self.definitions),
        } | ({"cameras": cameras} if cameras else {})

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
    def encoded(self) -> dict[str, Camera]:
        """The values whose frames are kept apart, and whose column only refers to them."""
        return {
            name: each
            for name, each in self.values.items()
            if isinstance(each, Camera) and each.store != "raw"
        }

    @cached_property
    def columns(self) -> dict[str, Field]:
        """Every column as it is stored, in the order in which a row is written and hashed."""
        columns = self.values | dict.fromkeys(self.encoded, _REFERENCE)
        columns |= {name: Field(np.dtype(kind)) for name, kind in _BOOKKEEPING.items()}
        if self.encoded:
            columns[FRAME_STARTS] = Field(np.dtype("int64"), (len(self.encoded),))
        # Last, because readers take it to mean that the row is written.
        return columns | {"valid": Field(np.dtype(bool))}

    @cached_property
    def column_bytes(self) -> int:
        """Of one row, without its encoded frames."""
        return sum(column.nbytes for column in self.columns.values())

    @cached_property
    def frame_bytes(self) -> int:
        """What one row's encoded frames are likely to take."""
        return self.measured_frame_bytes or sum(
            each.expected_bytes for each in self.encoded.values()
        )

    @property
    def row_bytes(self) -> int:
        """What one row is likely to take on the disk."""
        return self.column_bytes + self.frame_bytes

    @property
    def decoded_bytes(self) -> int:
        """What one row takes in memory."""
        return self.column_bytes + sum(each.nbytes for each in self.encoded.values())


def _parse_group(what: str, specs: Mapping[str, FieldSpec | Camera]) -> dict[str, Field]:
    if not isinstance(specs, Mapping):
        raise InvalidInputError(f"{what} must map names to (dtype, shape), not be {specs!r}")
    check_count(f"the number of {what} names", len(specs), most=MAX_FIELDS)
    return {
        check_name(what, name): (
            spec if isinstance(spec, Camera) else Field.parse(f"{what} {name!r}", spec)
        )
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
