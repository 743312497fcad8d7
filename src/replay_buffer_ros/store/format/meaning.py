"""What a column's numbers stand for, as far as its writer has said."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.store.format.camera import Camera
from replay_buffer_ros.store.format.schema import Schema

DEPTH_UNITS = {"uint16": "mm", "float32": "m"}  # REP 118
_SMALLEST_IMAGE = 8
_MOST_NAMES = 1024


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
        found = zip(signals, schema.definitions["found"][column], strict=True)
        parts = [_part(schema, *each) for each in found]
        if sum(each.size for each in parts) == math.prod(field.shape):
            return parts
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError):
        pass  # other writers define what they like
    is_depth = isinstance(field, Camera) and field.shape[2:] in ((), (1,))
    unit = DEPTH_UNITS.get(field.dtype.name) if is_depth else None
    return [Part(field.shape, "image" if isinstance(field, Camera) else None, unit=unit)]


def _part(schema: Schema, signal: dict[str, Any], found: dict[str, Any]) -> Part:
    part = Part(tuple(found["shape"]), *map(found.get, Part._fields[1:]))
    if followed := signal.get("next"):
        column = f"observation/{followed}"
        first, *others = parts_of(schema, column)
        if others or signal.get("delta"):
            return Part(part.shape, names=component_names(schema, column))
        return first
    # 0.2.0 noted no kind and no names. Only depth gave it planes of uint16.
    if "kind" not in found and found.get("dtype") == "uint16" and _is_picture(part.shape):
        return part._replace(kind="image", unit="mm")
    names = part.names or part.joints or signal.get("fields") or []
    fits = len(names) == len(set(names)) and len(names) in (part.size, *part.shape[-1:])
    return part._replace(names=list(map(str, names)) if fits and names else None)


def component_names(schema: Schema, column: str) -> list[str]:
    """A distinct name for each number of a column. One that has none goes by its index."""
    return [name or str(index) for index, name in enumerate(_given_names(schema, column))]


def _given_names(schema: Schema, column: str) -> list[str]:
    parts, names = parts_of(schema, column), []
    for part in parts:
        is_named = part.names is not None and len(part.names) == part.size
        names += part.names if part.names and is_named else [""] * part.size
    if len(set(filter(None, names))) < sum(map(bool, names)):  # as with two arms of one kind
        owners = np.repeat(range(len(parts)), [each.size for each in parts])
        names = [name and f"{owner}.{name}" for owner, name in zip(owners, names, strict=True)]
    return names


def is_image(schema: Schema, name: str) -> bool:
    """Whether an observation is [height, width] or [height, width, channels] of pixels.

    Its shape decides only if its writer has not said, as with a plain (dtype, shape).
    """
    field, parts = schema.observation[name], parts_of(schema, f"observation/{name}")
    if any(each.kind for each in parts):
        return [each.kind for each in parts] == ["image"] and len(field.shape) in (2, 3)
    return (field.dtype == np.uint8 and field.shape[2:] == (3,)) or _is_picture(field.shape)


def _is_picture(shape: tuple[int, ...]) -> bool:
    side = min(shape[:2]) if len(shape) in (2, 3) else 0
    return side >= _SMALLEST_IMAGE and max(shape[2:], default=1) <= side


def clash(one: Schema, other: Schema, columns: Iterable[str]) -> str | None:
    """Why columns of one type and shape still cannot be mixed. Robots may name joints apart."""
    for column in columns:
        if math.prod(one.values[column].shape) <= _MOST_NAMES:
            ours, theirs = (_given_names(each, column) for each in (one, other))
            places = {name: at for at, name in enumerate(theirs) if name}
            if any(places.get(name, at) != at for at, name in enumerate(ours)):
                return (
                    f"{column} holds {ours} in one and {theirs} in the other; "
                    "list `joints` or `fields` alike"
                )
        units = zip(parts_of(one, column), parts_of(other, column), strict=False)
        for first, second in ((a.unit, b.unit) for a, b in units if a.kind == b.kind):
            if first and second and first != second:
                return f"{column} is in {first} in one and in {second} in the other"
    return None
