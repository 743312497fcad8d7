"""Export to Parquet: one row for each transition, in one file or in a dataset of many."""

import logging
from collections.abc import Sequence
from itertools import chain

from pyarrow import fs

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export import dataset as datasets
from replay_buffer_ros.export import fleet
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.parquet_file import write_file
from replay_buffer_ros.export.plan import Plan
from replay_buffer_ros.export.progress import progress_bar
from replay_buffer_ros.export.provenance import as_text, column_type
from replay_buffer_ros.export.rows import record_batches
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.store import differences

_log = logging.getLogger(__name__)


def export_parquet(
    buffers: Buffers,
    out: PathLike,
    selection: Selection | None = None,
    *,
    snapshot: str | None = None,
    decode: bool = False,
    dataset: bool = False,
    partition_by: Sequence[str] = (),
    append: bool = False,
    overwrite: bool = False,
    filesystem: fs.FileSystem | None = None,
    ray: str | None = None,
    progress: bool = False,
) -> int:
    """Write one row for each transition, and return their number.

    Args:
        buffers: A buffer or its path, or a list of them.
        out: A local path, a `pyarrow.fs` URI, or a path in `filesystem`.
        selection: Filters, and the split.
        snapshot: Export each buffer's snapshot of this name.
        decode: Write encoded frames as arrays of pixels, not as image files.
        dataset: Write a directory of files. `partition_by` and `append` imply it.
        partition_by: `buffer`, `episode`, `split` or `provenance.<key>` columns.
        append: Add what is new since the last export to `out`, or make the first one.
        overwrite: Replace an earlier export, once the new one is whole.
        filesystem: A file system that a URI cannot describe.
        ray: The address of a Ray cluster on which to read the buffers.
        progress: Show a bar on standard error.
    """
    if append and overwrite:
        raise InvalidInputError("choose one of --append and --overwrite")
    plan = Plan(selection or Selection(), decode=decode)
    with Destination(out, overwrite, filesystem) as destination:
        if not (dataset or partition_by or append):
            return _export_file(buffers, snapshot, plan, destination, ray, progress)
        columns = [partition_by] if isinstance(partition_by, str) else list(partition_by)
        return _export_dataset(buffers, snapshot, plan, destination, columns, append, ray, progress)


def _export_file(
    buffers: Buffers,
    snapshot: str | None,
    plan: Plan,
    destination: Destination,
    ray: str | None,
    progress: bool,
) -> int:
    destination.check_file()
    sources = plan.survey(buffers, snapshot, hold=ray is None)
    with (
        fleet.connected(ray),
        destination.new_file() as partial,
        progress_bar(plan.size, progress) as bar,
    ):
        batches = (
            chain.from_iterable(record_batches(plan, each, each.clips) for each in sources)
            if ray is None
            else fleet.ordered_batches(plan)
        )
        return write_file(destination.filesystem, partial, batches, plan.description(), bar.update)


def _export_dataset(
    buffers: Buffers,
    snapshot: str | None,
    plan: Plan,
    destination: Destination,
    partition_by: list[str],
    append: bool,
    ray: str | None,
    progress: bool,
) -> int:
    increment, plan.numbered = 0, True
    if append and (earlier := datasets.latest_description(destination)):
        before = {**earlier["selection"], "partition_by": earlier["partition_by"]}
        if changed := differences(
            before, {**plan.selection.to_json(), "partition_by": partition_by}
        ):
            raise InvalidInputError(
                f"{destination.path} was exported with other options: {'; '.join(changed)}"
            )
        if plan.decode and earlier.get("image_files"):
            raise InvalidInputError(f"{destination.path} was exported without --decode")
        increment, plan = earlier["increment"] + 1, Plan.resumed(plan.selection, earlier)
    else:
        destination.check_directory(datasets.marker(0))
    earlier_types = _varying_columns(plan)
    sources = plan.survey(buffers, snapshot, hold=ray is None, append=append)
    datasets.check_partitions(plan, partition_by)
    if increment:
        _check_same_columns(earlier_types, _varying_columns(plan))
        datasets.remove_unfinished(destination, increment)
    if not plan.size:
        return 0

    staging = destination.more_files if increment else destination.new_directory
    with (
        fleet.connected(ray),
        staging(datasets.marker(increment)) as partial,
        progress_bar(plan.size, progress) as bar,
    ):
        writer = datasets.PartWriter(plan, partition_by, increment, destination.filesystem, partial)
        if ray is None:
            written = sum(writer.write(source, bar.update) for source in sources)
        else:
            written = fleet.write_parts(writer, bar.update)
        writer.finish()
    return written


def _varying_columns(plan: Plan) -> dict[str, str]:
    """The columns that a buffer can gain as it records, with their types."""
    return {f"event.{name}": "bool" for name in plan.events} | {
        f"provenance.{as_text(key)}": str(column_type(kinds))
        for key, kinds in plan.provenance_kinds.items()
    }


def _check_same_columns(earlier: dict[str, str], now: dict[str, str]) -> None:
    if changed := differences(earlier, {name: now[name] for name in earlier}):
        raise InvalidInputError(f"the type of {'; '.join(changed)}; export to a new dataset")
    if added := [name for name in now if name not in earlier]:
        _log.warning(
            "earlier files lack %s; read the dataset with a union by name", ", ".join(added)
        )
