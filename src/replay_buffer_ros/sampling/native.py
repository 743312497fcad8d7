"""What the kernels need from LLVM and Numba does not offer: raw loads, copies and prefetches."""

from collections.abc import Callable
from mmap import MADV_WILLNEED, PAGESIZE
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from xxhash import xxh32_hexdigest

from replay_buffer_ros.store import GOLDEN, Array, mix

# Numba's cache notices a change to a kernel's own file, but not to the helpers that it inlines.
_SOURCES_HASH = xxh32_hexdigest(
    b"".join(
        (Path(__file__).parents[1] / name).read_bytes()
        for name in (
            "sampling/native.py", "sampling/gather/addresses.py", "sampling/transforms/windows.py",
            "sampling/select/strata.py", "store/population.py",
            "store/retention/reservoir.py", "store/format/schema.py",
        )
    )
)  # fmt: skip


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, cache on disk, and run without the GIL."""
    function.__qualname__ += f"_{_SOURCES_HASH}"
    compiler: Any = numba.njit(cache=True, nogil=True, error_model="numpy")
    return cast(Callable[P, R], compiler(function))


def inline[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """For small helpers of kernels. They allocate nothing, so they skip reference counting."""
    compiler: Any = numba.njit(forceinline=True, error_model="numpy", _nrt=False)
    return cast(Callable[P, R], compiler(function))


def _loader(kind: Any) -> Any:
    def typed(_context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_data_type(kind).as_pointer())
            return builder.load(pointer, align=1)

        return kind(types.int64), generate

    return intrinsic(typed)


load_uint8 = _loader(types.uint8)
load_uint32 = _loader(types.uint32)
load_int64 = _loader(types.int64)
load_float32 = _loader(types.float32)


def _typed_copy(_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, start = (builder.inttoptr(each, cgutils.voidptr_t) for each in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


def _typed_zero(_context: Any, target: Any, size: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        cgutils.memset(builder, builder.inttoptr(arguments[0], cgutils.voidptr_t), arguments[1], 0)

    return types.void(types.int64, types.int64), generate


def _typed_prefetch(_context: Any, address: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, int32(0), int32(3), int32(1)])  # read, keep, data

    return types.void(types.int64), generate


def _typed_madvise(_context: Any, start: Any, size: Any, advice: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        kind = ir.FunctionType(int32, [cgutils.voidptr_t, ir.IntType(64), int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "madvise")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), *arguments[1:]])

    return types.void(types.int64, types.int64, types.int32), generate


_madvise: Any = intrinsic(_typed_madvise)
copy_bytes: Any = intrinsic(_typed_copy)
zero_bytes: Any = intrinsic(_typed_zero)
prefetch: Any = intrinsic(_typed_prefetch)
_mix = inline(mix)


@inline
def request_pages(start: int, size: int) -> None:
    """Have the disk start on exactly these bytes, without waiting for it."""
    _madvise(start & -PAGESIZE, size + start % PAGESIZE, MADV_WILLNEED)


@inline
def random_fraction(state: Array) -> float:
    """Advance a SplitMix64 state and return a number in [0, 1); the same on every machine."""
    state[0] += GOLDEN
    return float(np.int64(_mix(state[0]) >> np.uint64(11))) * 2.0**-53


@inline
def count_up_to(values: Array, limit: int) -> int:
    """Count the sorted values that are at most `limit`."""
    base, size = 0, len(values)
    while size > 1:  # without a branch on the data, which would be mispredicted
        half = size >> 1
        base += half * (values[base + half - 1] <= limit)
        size -= half
    return int(base + (size == 1 and values[base] <= limit))


def random_state(seed: int | None) -> Array:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)
