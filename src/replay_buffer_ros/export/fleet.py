"""Many buffers as one Ray Data dataset. Each task reads one version of one buffer."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import pyarrow as pa
from pyarrow import fs

from replay_buffer_ros.errors import (
    InvalidInputError,
    NotFoundError,
    ReplayBufferError,
    needing_extra,
)
from replay_buffer_ros.export.dataset import PartWriter
from replay_buffer_ros.export.plan import Member, Plan
from replay_buffer_ros.export.rows import record_batches
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers, Source
from replay_buffer_ros.store import ReplayBuffer

_ALL_EVICTED = "the buffers evicted every step before the workers read them"


def read_buffers(
    buffers: Buffers,
    selection: Selection | None = None,
    *,
    snapshot: str | None = None,
    decode: bool = False,
) -> Any:
    """Return a lazy `ray.data.Dataset` with the rows of the Parquet export.

    Every node must see the buffers at the same paths. Steps recorded after this call are left out.
    """
    _import_ray()
    plan = Plan(selection or Selection(), decode=decode)
    plan.survey(buffers, snapshot, hold=False)
    return _rows(plan)


def ordered_batches(plan: Plan) -> Iterator[pa.Table]:
    """Bring the rows to this process, in the order of a local export."""
    rows = _rows(plan)
    _quieten(rows).execution_options.preserve_order = True
    tables = (t for t in rows.iter_batches(batch_size=None, batch_format="pyarrow") if t.num_rows)
    if (first := next(tables, None)) is None:
        raise InvalidInputError(_ALL_EVICTED)
    yield first
    yield from tables


def write_parts(writer: PartWriter, advance: Callable[[int], object]) -> int:
    """Have the workers write the files themselves, so that no row crosses the cluster."""

    def write(source: Source) -> Iterator[pa.Table]:
        if writer.filesystem.get_file_info(writer.root).type != fs.FileType.Directory:
            raise NotFoundError("a Ray worker cannot see the output; use storage that all share")
        yield pa.table({"rows": [writer.write(source, lambda rows: None)]})

    counts, written = _for_each_buffer(writer.plan, write), 0
    _quieten(counts)
    for count in counts.iter_rows():
        advance(count["rows"])
        written += count["rows"]
    if not written:  # an increment without a file would not say where the next one starts
        raise InvalidInputError(_ALL_EVICTED)
    return written


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Join a cluster, unless there is no address or this process has joined one already."""
    if address is None:
        yield
        return
    ray = _import_ray()
    joins = not ray.is_initialized()
    if joins:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            ray.init(address, include_dashboard=False, logging_level="ERROR", log_to_driver=False)
        except (OSError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise InvalidInputError(f"cannot join the Ray cluster at {address}: {reason}") from None
    try:
        yield
    except ray.exceptions.RayTaskError as error:
        raise ReplayBufferError(f"a Ray worker failed: {error.cause}") from error
    finally:
        if joins:
            ray.shutdown()


def _import_ray() -> Any:
    with needing_extra("ray"):
        import_module("ray.data")
    return import_module("ray")


def _rows(plan: Plan) -> Any:
    def read(source: Source) -> Iterator[pa.Table]:
        for batch in record_batches(plan, source, source.clips):
            yield pa.Table.from_batches([batch])

    return _for_each_buffer(plan, read)


def _for_each_buffer(plan: Plan, job: Callable[[Source], Iterator[pa.Table]]) -> Any:
    members = [member for member in plan.members if member.size]

    def run(numbers: pa.Table) -> Iterator[pa.Table]:
        for number in numbers["id"].to_pylist():
            yield from job(_reopen(plan, members[number]))

    tasks = _import_ray().data.range(len(members), override_num_blocks=len(members))
    return tasks.map_batches(run, batch_size=None, batch_format="pyarrow")


def _reopen(plan: Plan, member: Member) -> Source:
    with ReplayBuffer.open(member.path) as buffer:
        if buffer.id != plan.buffers[member.number]["id"]:
            raise InvalidInputError(f"{member.path} is another buffer on this worker")
        return Source(buffer, plan.selection, member.number, member.start, member.stop)


def _quieten(dataset: Any) -> Any:
    """The export has its own progress bar. Return the dataset's context."""
    context = dataset.context
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    return context
