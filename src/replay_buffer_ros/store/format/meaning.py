"""What a column's numbers stand for, as far as its writer has said."""

import math
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.store.format.camera import Camera
from replay_buffer_ros.store.format.schema import Schema

DEPTH_UNITS = {"uint16": "mm", "float32": "m"}  # REP 118
_SMALLEST_IMAGE = 8


class Part(NamedTuple):
    """What one signal puts in a column. Several parts lie flat, one after another."""

    shape: tuple[int, ...]
    kind: str | None = None
    names: list[str] | None = None  # one for each number, or for each place on the last axis
    unit: str | None = None
    frame: str | None = None
    joints: list[str] | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def parts_of(schema: Schema, column: str) -> list[Part]:
    field = schema.values[column]
    try:
        group, _, name = column.partition("/")
        signals = schema.definitions[group][name] if name else schema.definitions[group]
        parts = list(map(_part, signals, schema.definitions["found"][column]))
        if sum(each.size for each in parts) == math.prod(field.shape):
            return parts
    except (LookupError, TypeError, ValueError, AttributeError):
        pass  # other writers define what they like
    is_depth = isinstance(field, Camera) and field.shape[2:] in ((), (1,))
    unit = DEPTH_UNITS.get(field.dtype.name) if is_depth else None
    return [Part(field.shape, "image" if isinstance(field, Camera) else None, unit=unit)]


def _part(signal: dict[str, Any], found: dict[str, Any]) -> Part:
    part = Part(tuple(found["shape"]), *map(found.get, Part._fields[1:]))
    # 0.2.0 noted no names, but its joints or fields may serve.
    names = part.names or part.joints or signal["fields"]
    fits = len(names) == len(set(names)) and len(names) in (part.size, *part.shape[-1:])
    return part._replace(names=list(map(str, names)) if fits and names else None)


def component_names(schema: Schema, column: str) -> list[str]:
    """A distinct name for each number of a column. One that has none goes by its index."""
    parts, names = parts_of(schema, column), []
    for part in parts:
        is_named = part.names is not None and len(part.names) == part.size
        names += part.names if part.names and is_named else [""] * part.size
    if len(set(filter(None, names))) < sum(map(bool, names)):  # as with two arms of one kind
        owners = np.repeat(range(len(parts)), [each.size for each in parts])
        names = [name and f"{owner}.{name}" for owner, name in zip(owners, names, strict=True)]
    return [name or str(index) for index, name in enumerate(names)]


def is_image(schema: Schema, name: str) -> bool:
    """Whether an observation is [height, width] or [height, width, channels] of pixels.

    Its shape decides only if its writer has not said, as with a plain (dtype, shape).
    """
    field, parts = schema.observation[name], parts_of(schema, f"observation/{name}")
    if any(each.kind for each in parts):
        return [each.kind for each in parts] == ["image"] and len(field.shape) in (2, 3)
    if field.dtype == np.uint8 and field.shape[2:] == (3,):
        return True
    side = min(field.shape[:2]) if len(field.shape) in (2, 3) else 0
    return side >= _SMALLEST_IMAGE and max(field.shape[2:], default=1) <= side
