"""Work out, once, which arrays a batch has and where they lie in its allocation."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.gather.addresses import column_numbers
from replay_buffer_ros.sampling.gather.kernel import AT, BEFORE, LAST, MASK, Task
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import REWARD, Field, Rows, Schema

STORED_COLUMNS = ("episode", "step", "stamp_ns")
_BOOL = Field(np.dtype(bool))
_OUTCOMES = {"reward": REWARD, "discount": REWARD, "terminated": _BOOL, "truncated": _BOOL}
_ALIGNMENT = 64


class Layout(NamedTuple):
    nbytes: int
    tasks: Rows
    outcome_offsets: Rows
    record: np.dtype[Any]  # whose fields are the arrays: the quickest way to make their views
    names: list[str]


def image_names(schema: Schema, options: Options) -> Sequence[str]:
    """The observations that are images: [height, width] or [height, width, channels]."""
    if options.images is None:
        return [name for name, field in schema.observation.items() if field.is_image]
    for name in options.images:
        check_choice("observation", name, schema.observation)
        if len(schema.observation[name].shape) not in (2, 3):
            raise InvalidInputError(f"{name!r} is {schema.observation[name]}, which is no image")
    return options.images


class BatchLayout:
    def __init__(self, schema: Schema, options: Options, extra_columns: Sequence[str]) -> None:
        self._schema = schema
        self._numbers = column_numbers(schema)
        self._outputs: dict[str, tuple[Task, Field]] = {}
        moved = image_names(schema, options) if options.random_shift or options.random_crop else ()
        if (options.random_shift or options.random_crop) and not moved:
            raise InvalidInputError(
                "random_shift and random_crop need an observation of shape [height, width] or "
                "[height, width, channels]; name small ones in images=[...]"
            )
        if options.hindsight and {options.goal, options.achieved}.intersection(moved):
            raise InvalidInputError(
                "hindsight compares goals, so they cannot be moved; name the others in images=[...]"
            )
        stack, chunk = options.frame_stack, options.action_chunk
        for prefix, anchor in (("observation", BEFORE), ("next_observation", LAST)):
            for name in schema.observation:
                self._add(f"{prefix}.{name}", f"observation/{name}", anchor, stack, backwards=True)
                if name in moved:
                    self._move(f"{prefix}.{name}", schema.observation[name], options)
            if stack:
                self._add(f"{prefix}_mask", None, anchor, stack, backwards=True)
        self._add("action", "action", AT, chunk)
        if chunk:
            self._add("action_mask", None, AT, chunk)
        for column in extra_columns:
            self._add(column.replace("/", "."), column, AT, None)
        self.sample_bytes = sum(field.nbytes for _, field in self._outputs.values()) + 10
        self.layout = lru_cache(maxsize=16)(self._layout)

    def _add(
        self, key: str, column: str | None, anchor: int, window: int | None, backwards: bool = False
    ) -> None:
        field = _BOOL if column is None else self._schema.columns[column]
        count = window or 1
        number = MASK if column is None else self._numbers[column]
        task = Task(number, anchor, 1 - count if backwards else 0, count, field.nbytes)
        self._outputs[key] = task, Field(field.dtype, ((window,) if window else ()) + field.shape)

    def _move(self, key: str, stored: Field, options: Options) -> None:
        task, field = self._outputs[key]
        height, width = stored.shape[:2]
        out_height, out_width = options.random_crop or (height, width)
        if out_height > height or out_width > width:
            raise InvalidInputError(f"random_crop {options.random_crop} is larger than {stored}")
        pixel_bytes = stored.nbytes // (height * width)
        task = Task(
            *task[:4], out_height * out_width * pixel_bytes, height, width, out_height, out_width,
            pixel_bytes, options.random_shift,
        )  # fmt: skip
        shape = (*field.shape[: -len(stored.shape)], out_height, out_width, *stored.shape[2:])
        self._outputs[key] = task, Field(field.dtype, shape)

    def _layout(self, leading: tuple[int, ...]) -> Layout:
        fields = {key: field for key, (_, field) in self._outputs.items()} | _OUTCOMES
        offsets, end = {}, 0
        for key, field in fields.items():
            offsets[key] = end
            end += -(-math.prod(leading) * field.nbytes // _ALIGNMENT) * _ALIGNMENT
        tasks = [task._replace(offset=offsets[key]) for key, (task, _) in self._outputs.items()]
        tasks.sort(key=lambda task: task.column)  # the next observation lies beside its own
        names = [key for key in fields if key != "reward" or self._schema.has_reward]
        record = {
            "names": names,
            "formats": [(fields[key].dtype, leading + fields[key].shape) for key in names],
            "offsets": [offsets[key] for key in names],
        }
        outcome_offsets = np.array([offsets[key] for key in _OUTCOMES])
        return Layout(end, np.array(tasks, np.int64), outcome_offsets, np.dtype(record), names)  # type: ignore[call-overload]
