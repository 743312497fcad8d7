"""A table of chunk addresses, through which kernels find any kept row.

A *place* is a row of the ring's arrays, or the complement (~) of a position in the rare arrays.
"""

import numpy as np

from replay_buffer_ros.sampling.native import copy_bytes, inline, kernel, load_int64, prefetch
from replay_buffer_ros.store import Array, Placement, Rows, Schema

_STORED_FROM, _RARE_FIRST, _RARE_END, _HEADER = range(4)
_ENTRY = 3  # for each column and region: the shift, a value's bytes, and where its chunks are
ROW, FLAGS, STEP, REWARD = range(4)
_KNOWN_TO_KERNELS = ("row", "flags", "step", "reward")


def column_numbers(schema: Schema) -> dict[str, int]:
    """The same for buffers that list their observations in another order."""
    names = dict.fromkeys((*_KNOWN_TO_KERNELS, *sorted(schema.columns)))
    return {name: number for number, name in enumerate(names)}


def address_table(schema: Schema, placement: Placement) -> Array:
    """The table is valid for as long as the caller keeps `placement` alive."""
    names = column_numbers(schema)
    entries = [placement.stored_from, *placement.regions.rare]
    addresses: list[int] = []
    for name in names:
        for region in (placement.ring, placement.rare):
            if (column := region.get(name)) is None:
                entries += [0] * _ENTRY
                continue
            low, high = min(column.chunks, default=0), max(column.chunks, default=-1)
            start = _HEADER + 2 * _ENTRY * len(names) + len(addresses)
            entries += [column.shift, column.field.nbytes, start - low]
            chunks = (column.chunks.get(number) for number in range(low, high + 1))
            addresses += [0 if chunk is None else chunk.ctypes.data for chunk in chunks]
    return np.array(entries + addresses, np.int64)


@inline
def address(table: Array, column: int, place: int) -> int:
    region = place >> 63  # 0 for the ring, -1 for the rare arrays
    position = place ^ region
    entry = np.uint64(_HEADER + _ENTRY * (2 * column - region))
    shift = table[entry]
    chunk = table[np.uint64(table[entry + np.uint64(2)] + (position >> shift))]
    return int(chunk + (position & ((1 << shift) - 1)) * table[entry + np.uint64(1)])


@inline
def locate(table: Array, row: int) -> int:
    """Return the place of a row, which must be kept."""
    if row >= table[_STORED_FROM]:
        return row
    base = int(table[_RARE_FIRST])
    size = table[_RARE_END] - base
    while size > 1:
        half = size >> 1
        base += half * (load_int64(address(table, ROW, ~(base + half))) <= row)
        size -= half
    return ~base


@inline
def neighbour(table: Array, row: int, place: int, other: int) -> int:
    """Return the place of `other`, given that it and all rows between it and `row` are kept."""
    if other >= table[_STORED_FROM]:
        return other
    position = ~place + other - row if place < 0 else table[_RARE_END] - table[_STORED_FROM] + other
    # Only damage to the `row` array could lead outside, and that must not crash a recorder.
    return int(~min(max(position, table[_RARE_FIRST]), table[_RARE_END] - 1))


@kernel
def copy_column(table: Array, column: int, size: int, rows: Rows, out: Array) -> None:
    """Fill the bytes of `out` with the values at kept rows, in any order."""
    sources = np.empty(len(rows), np.int64)
    for i in range(len(rows)):
        sources[i] = address(table, column, locate(table, rows[i]))
        prefetch(sources[i])
    for i in range(len(rows)):
        copy_bytes(np.int64(out.ctypes.data) + i * size, sources[i], size)
