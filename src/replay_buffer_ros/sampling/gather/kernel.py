"""The kernel that copies every column of a batch from the mapped chunks into one allocation."""

from typing import NamedTuple

import numpy as np

from replay_buffer_ros.sampling.gather.addresses import FLAGS, REWARD, address, locate, neighbour
from replay_buffer_ros.sampling.native import (
    copy_bytes,
    inline,
    kernel,
    load_float32,
    load_uint8,
    prefetch,
    request_pages,
    zero_bytes,
)
from replay_buffer_ros.sampling.transforms.windows import n_step_returns
from replay_buffer_ros.store import FIRST, ROW_MASK, TERMINATED, TRUNCATED, Array, Rows, stopped

# The row that a window is placed by: the observation's, the transition's, or the n-th step's.
BEFORE, AT, LAST = range(3)
MASK = -1  # in place of a column: write whether each row of the window exists
ROWS = -2  # likewise: write the number of each row plus 1, or 0 for padding
NO_LIMITS: Rows = np.empty((2, 0), np.int64)
NO_MOVES: Rows = np.empty((0, 2, 2), np.int64)

_LINE = 64
_LINES_AHEAD = 160


class Task(NamedTuple):
    """One output array: for each sample, `length` values from row `anchor + start` on."""

    column: int
    anchor: int
    start: int
    length: int
    value_bytes: int  # in the output
    # For an image that is moved: its stored size, the output's size, and one pixel's bytes.
    height: int = 0
    width: int = 0
    out_height: int = 0
    out_width: int = 0
    pixel_bytes: int = 0
    shift: int = 0  # how far the window may stick out
    offset: int = 0  # of the array in the allocation


_COLUMN, _ANCHOR, _START, _LENGTH, _VALUE_BYTES = range(5)
_HEIGHT, _WIDTH, _OUT_HEIGHT, _OUT_WIDTH, _PIXEL_BYTES, _SHIFT, _OFFSET = range(5, 12)


@kernel
def gather(
    table: Array,
    end: int,
    growing: bool,
    tasks: Rows,
    outcome_offsets: Rows,
    n_step: int,
    gamma: float,
    has_reward: bool,
    repeat_edges: bool,
    from_disk: bool,
    ids: Rows,
    limits: Rows,
    moves: Rows,
    first: int,
    out: Array,
) -> None:
    """Write samples `first`, `first` + 1, ... of `out`. A negative id is padding.

    `outcome_offsets` places reward, discount, terminated and truncated. `limits` comes from
    `extents`, unless no window is longer than a transition. `moves` holds random numbers that
    place the observation's and the next observation's images. `from_disk` asks for a column's
    pages all at once: a page fault would wait for each in turn, and read far more around it.
    """
    count = len(ids)
    scratch = np.zeros((3, count), np.int64)
    rows, places, steps = scratch[0], scratch[1], scratch[2]
    for i in range(count):
        rows[i] = row = ids[i] & ROW_MASK
        if ids[i] >= 0:
            places[i] = locate(table, row)
            steps[i] = min(n_step, limits[1, i] - row + 1) if n_step > 1 else 1
            prefetch(address(table, FLAGS, places[i]))
            if has_reward:
                prefetch(address(table, REWARD, places[i]))
                if from_disk:
                    request_pages(address(table, REWARD, places[i]), 4)
    sources = np.empty(count * tasks[:, _LENGTH].max(), np.int64)
    for task in tasks:
        values = sources[: count * task[_LENGTH]]
        _find_values(table, task, rows, places, steps, limits, repeat_edges, values)
        if from_disk and task[_COLUMN] >= 0:
            stored_bytes = task[_HEIGHT] * task[_WIDTH] * task[_PIXEL_BYTES] or task[_VALUE_BYTES]
            for value in values[values != 0]:
                request_pages(value, stored_bytes)
        target = (
            np.int64(out.ctypes.data) + task[_OFFSET] + first * task[_LENGTH] * task[_VALUE_BYTES]
        )
        if task[_COLUMN] == MASK:
            start = task[_OFFSET] + first * task[_LENGTH]
            for i in range(len(values)):
                out[start + i] = values[i]
        elif task[_COLUMN] == ROWS:
            copy_bytes(target, np.int64(values.ctypes.data), 8 * len(values))
        elif task[_HEIGHT]:
            _copy_images(task, values, moves, target)
        else:
            _copy_values(values, task[_VALUE_BYTES], target)
    rewards = np.zeros((count, steps.max()), np.float32)
    terminated = out[outcome_offsets[2] + first :][:count]
    truncated = out[outcome_offsets[3] + first :][:count]
    for i in range(count):
        flags = 0
        if steps[i]:
            row, place = rows[i], places[i]
            for k in range(steps[i] if has_reward else 0):
                later = neighbour(table, row, place, row + k)
                rewards[i, k] = load_float32(address(table, REWARD, later))
            last = row + steps[i] - 1
            flags = _flags(table, end, growing, last, neighbour(table, row, place, last))
        terminated[i], truncated[i] = flags & TERMINATED != 0, flags & TRUNCATED != 0
    returns = out[outcome_offsets[0] + 4 * first :][: 4 * count].view(np.float32)
    discounts = out[outcome_offsets[1] + 4 * first :][: 4 * count].view(np.float32)
    n_step_returns(rewards, steps, terminated, gamma, returns, discounts)


@kernel
def copy_frames(task: Rows, sources: Rows, moves: Rows, target: int) -> None:
    """Copy from addresses. One that is 0 is padding, and one may be its own target."""
    if task[_HEIGHT]:
        _copy_images(task, sources, moves, target)
        return
    size = task[_VALUE_BYTES]
    for i in range(len(sources)):
        if not sources[i]:
            zero_bytes(target + i * size, size)
        elif sources[i] != target + i * size:
            copy_bytes(target + i * size, sources[i], size)


_stopped = inline(stopped)


@inline
def _flags(table: Array, end: int, growing: bool, row: int, place: int) -> int:
    """The stored flags, with TRUNCATED added where an episode simply stopped."""
    flags = int(load_uint8(address(table, FLAGS, place)))
    if place >= 0:
        stops = (
            not growing
            if row + 1 == end
            else load_uint8(address(table, FLAGS, row + 1)) & FIRST != 0
        )
        flags = _stopped(flags, stops)
    return flags


@inline
def _find_values(
    table: Array,
    task: Rows,
    rows: Rows,
    places: Rows,
    steps: Rows,
    limits: Rows,
    repeat_edges: bool,
    values: Rows,
) -> None:
    """Write the address of each value of a task, or 0 for padding."""
    column, anchor, start, count = task[_COLUMN], task[_ANCHOR], task[_START], task[_LENGTH]
    for i in range(len(rows)):
        row = rows[i]
        origin = row + start + (steps[i] - 1 if anchor == LAST else anchor - AT)
        for k in range(count):
            wanted = nearest = origin + k
            if count > 1:
                nearest = min(max(wanted, limits[0, i]), limits[1, i])
            found = 0
            if steps[i] and column == MASK:
                found = int(nearest == wanted)
            elif steps[i] and (nearest == wanted or repeat_edges):
                place = neighbour(table, row, places[i], nearest)
                found = nearest + 1 if column == ROWS else address(table, column, place)
            values[i * count + k] = found


@inline
def _copy(target: int, source: int, size: int) -> None:
    # With a constant size, LLVM emits moves instead of a call.
    if size == 4:
        copy_bytes(target, source, 4)
    elif size == 8:
        copy_bytes(target, source, 8)
    elif size == 3:
        copy_bytes(target, source, 3)
    elif size == 1:
        copy_bytes(target, source, 1)
    else:
        copy_bytes(target, source, size)


@inline
def _prefetch_value(source: int, size: int) -> None:
    for line in range(source & -_LINE, source + size, _LINE):
        prefetch(line)


@inline
def _copy_values(sources: Rows, size: int, target: int) -> None:
    # The hardware takes over within a long value, so only its start is prefetched.
    head = min(size, 8 * _LINE)
    ahead = _LINES_AHEAD // (head // _LINE + 1) if head == size else 1
    for i in range(-ahead, len(sources)):
        if i + ahead < len(sources):
            _prefetch_value(sources[i + ahead], head)
        if i >= 0 and sources[i]:
            _copy(target + i * size, sources[i], size)
        elif i >= 0:
            zero_bytes(target + i * size, size)


@inline
def _copy_images(task: Rows, sources: Rows, moves: Rows, target: int) -> None:
    """Copy a window of each image, repeating the edge pixels where it sticks out."""
    height, width, pixel = task[_HEIGHT], task[_WIDTH], task[_PIXEL_BYTES]
    out_height, out_width = task[_OUT_HEIGHT], task[_OUT_WIDTH]
    line, out_line = width * pixel, out_width * pixel
    side, shift = int(task[_ANCHOR] == LAST), task[_SHIFT]
    for i in range(len(sources)):
        if not sources[i]:
            zero_bytes(target + i * task[_VALUE_BYTES], task[_VALUE_BYTES])
            continue
        top, left = moves[i // task[_LENGTH], side, 0], moves[i // task[_LENGTH], side, 1]
        top = top % (height - out_height + 2 * shift + 1) - shift
        left = left % (width - out_width + 2 * shift + 1) - shift
        low = min(max(-left, 0), out_width)
        high = max(min(width - left, out_width), low)
        following = sources[min(i + 1, len(sources) - 1)]
        for y in range(out_height):
            _prefetch_value(following + y * line, line)
            source = sources[i] + min(max(y + top, 0), height - 1) * line
            to = target + i * task[_VALUE_BYTES] + y * out_line
            copy_bytes(to + low * pixel, source + (low + left) * pixel, (high - low) * pixel)
            for x in range(low):
                _copy(to + x * pixel, source, pixel)
            for x in range(high, out_width):
                _copy(to + x * pixel, source + line - pixel, pixel)
