"""Which columns are pictures and which are numbers, and what their components are called."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from replay_buffer_ros.export.image_files import channels
from replay_buffer_ros.store import (
    Array,
    Field,
    Rows,
    Schema,
    View,
    block_rows,
    component_names,
    is_image,
)

MAX_OBSERVATIONS = 6
MAX_CAMERAS = 3
MAX_COMPONENTS = 8
_CHANNELS = (1, 3, 4)
_LARGEST = 1e300  # beyond it, the width of an axis would overflow


@dataclass(frozen=True)
class ShownColumn:
    """The components of one numeric column that are shown."""

    name: str
    column: str
    size: int
    components: Rows
    labels: list[str]

    def read(self, view: View, rows: Rows) -> Array:
        """Values by [row, component], with NaN for each that cannot be drawn."""
        return np.concatenate(
            [_drawable(block[:, self.components]) for block in self._blocks(view, rows)]
        )

    def curves(self, view: View, rows: Rows) -> dict[str, Array]:
        """Each component; or the extremes of a wide signal, such as a scan's nearest obstacle."""
        if self.size <= MAX_COMPONENTS:
            return dict(zip(self.labels, self.read(view, rows).T, strict=True))
        extremes = [
            (np.fmax.reduce(values, axis=1), np.fmin.reduce(values, axis=1))
            for values in map(_drawable, self._blocks(view, rows))
        ]
        return dict(zip(("highest", "lowest"), np.hstack(extremes), strict=True))

    def _blocks(self, view: View, rows: Rows) -> Iterator[Array]:
        size = block_rows(view.schema.values[self.column].nbytes)
        for start in range(0, len(rows), size):
            yield view.read(self.column, rows[start : start + size]).reshape(-1, self.size)


def _drawable(stored: Array) -> Array:
    values = stored.astype(float)
    return np.where(np.abs(values) < _LARGEST, values, np.nan)


class Signals:
    def __init__(self, schema: Schema) -> None:
        cameras = [name for name in schema.observation if channel_axis(schema, name) is not None]
        numeric = [name for name in schema.observation if name not in cameras]
        self.cameras = cameras[:MAX_CAMERAS]
        self.observations = [
            _signal(schema, name, f"observation/{name}") for name in numeric[:MAX_OBSERVATIONS]
        ]
        self.action = _signal(schema, "action", "action")
        self.reward = _signal(schema, "reward", "reward") if schema.has_reward else None
        self.left_out = [
            f"Of the {each.size:,} components of {each.name}, {MAX_COMPONENTS} evenly spaced ones "
            "are drawn."
            for each in (*self.observations, self.action)
            if each.size > MAX_COMPONENTS
        ]
        if hidden := numeric[MAX_OBSERVATIONS:] + cameras[MAX_CAMERAS:] + list(schema.extras):
            self.left_out.append(f"These columns are not drawn: {', '.join(hidden)}.")


def channel_axis(schema: Schema, name: str) -> int | None:
    """Where an image has its channels (2 if it has none), or None for anything else."""
    field = schema.observation[name]
    if is_image(schema, name) and channels(field) in _CHANNELS:
        return 2
    # Gymnasium's wrappers turn images round for PyTorch.
    turned = Schema({name: Field(field.dtype, (*field.shape[1:], *field.shape[:1]))}, field)
    is_turned = len(field.shape) == 3 and field.shape[0] in _CHANNELS and is_image(turned, name)
    return 0 if is_turned else None


def _signal(schema: Schema, name: str, column: str) -> ShownColumn:
    size = math.prod(schema.values[column].shape)
    components = np.linspace(0, size - 1, min(size, MAX_COMPONENTS)).round().astype(np.int64)
    names = component_names(schema, column)
    labels = [
        f"{name}[{index}]" if names[index] == str(index) else f"{name} {names[index]}"
        for index in components
    ]
    return ShownColumn(name, column, size, components, [name] if size == 1 else labels)
