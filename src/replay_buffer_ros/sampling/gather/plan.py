"""Work out, once, which arrays a batch has and where they lie in its allocation."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.sampling.gather.addresses import column_numbers
from replay_buffer_ros.sampling.gather.kernel import AT, BEFORE, LAST, MASK, ROWS, Task
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.schemas import image_names
from replay_buffer_ros.store import REWARD, Field, Rows, Schema

STORED_COLUMNS = ("episode", "step", "stamp_ns")
_BOOL, _INT64 = Field(np.dtype(bool)), Field(np.dtype(np.int64))
_OUTCOMES = {"reward": REWARD, "discount": REWARD, "terminated": _BOOL, "truncated": _BOOL}
_ALIGNMENT = 64


class Layout(NamedTuple):
    nbytes: int
    tasks: Rows
    outcome_offsets: Rows
    record: np.dtype[Any]  # whose fields are the arrays: the quickest way to make their views
    names: list[str]


SIDES = {"observation": BEFORE, "next_observation": LAST}
#: For frames that are decoded: each one's row plus 1, and that row's checksum, on each side.
FRAME_ROWS, FRAME_KEYS = ([f"frame_{what}.{side}" for side in SIDES] for what in ("rows", "keys"))


def moved_names(schema: Schema, options: Options) -> Sequence[str]:
    if not (options.random_shift or options.random_crop):
        return ()
    if not (moved := image_names(schema, options)):
        raise InvalidInputError(
            "random_shift and random_crop need an observation of shape [height, width] or "
            "[height, width, channels]; name small ones in images=[...]"
        )
    if options.hindsight and {options.goal, options.achieved}.intersection(moved):
        raise InvalidInputError(
            "hindsight compares goals, so they cannot be moved; name the others in images=[...]"
        )
    return moved


def window(
    column: int, field: Field, anchor: int, length: int | None, backwards: bool = False
) -> tuple[Task, Field]:
    count = length or 1
    task = Task(column, anchor, 1 - count if backwards else 0, count, field.nbytes)
    return task, Field(field.dtype, ((length,) if length else ()) + field.shape)


def observation_window(
    column: int, stored: Field, anchor: int, is_moved: bool, options: Options
) -> tuple[Task, Field]:
    if not is_moved:
        return window(column, stored, anchor, options.frame_stack, backwards=True)
    height, width = stored.shape[:2]
    out_height, out_width = options.random_crop or (height, width)
    if out_height > height or out_width > width:
        raise InvalidInputError(f"random_crop {options.random_crop} is larger than {stored}")
    cropped = Field(stored.dtype, (out_height, out_width, *stored.shape[2:]))
    task, field = window(column, cropped, anchor, options.frame_stack, backwards=True)
    pixel_bytes = stored.nbytes // (height * width)
    sizes = (height, width, out_height, out_width, pixel_bytes, options.random_shift)
    return Task(*task[:5], *sizes), field


def aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


class BatchLayout:
    """Of all but the `decoded` observations, for which it has the rows to look up."""

    def __init__(
        self, schema: Schema, options: Options, extra_columns: Sequence[str], decoded: Sequence[str]
    ) -> None:
        self._schema, numbers = schema, column_numbers(schema)
        self._outputs: dict[str, tuple[Task, Field]] = {}
        outputs, moved = self._outputs, moved_names(schema, options)
        stack, chunk = options.frame_stack, options.action_chunk
        for (side, anchor), rows, keys in zip(SIDES.items(), FRAME_ROWS, FRAME_KEYS, strict=True):
            for name, field in schema.observation.items():
                if name not in decoded:
                    outputs[f"{side}.{name}"] = observation_window(
                        numbers[f"observation/{name}"], field, anchor, name in moved, options
                    )
            if stack:
                outputs[f"{side}_mask"] = window(MASK, _BOOL, anchor, stack, backwards=True)
            for key, column in ((rows, ROWS), (keys, numbers["checksum"])) if decoded else ():
                outputs[key] = window(column, _INT64, anchor, stack, backwards=True)
        outputs["action"] = window(numbers["action"], schema.action, AT, chunk)
        if chunk:
            outputs["action_mask"] = window(MASK, _BOOL, AT, chunk)
        for name in extra_columns:
            outputs[name.replace("/", ".")] = window(numbers[name], schema.columns[name], AT, None)
        self.sample_bytes = sum(field.nbytes for _, field in outputs.values()) + 10
        self.layout = lru_cache(maxsize=16)(self._layout)

    def _layout(self, leading: tuple[int, ...]) -> Layout:
        fields = {key: field for key, (_, field) in self._outputs.items()} | _OUTCOMES
        offsets, end = {}, 0
        for key, field in fields.items():
            offsets[key] = end
            end += aligned(math.prod(leading) * field.nbytes)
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
