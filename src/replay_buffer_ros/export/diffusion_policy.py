"""Export to the replay buffer of diffusion_policy: a Zarr format 2 group of frames."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.plan import METADATA_KEY, Plan
from replay_buffer_ros.export.progress import progress_bar
from replay_buffer_ros.export.rows import frame_columns
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers, Source
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.store import Array

_MARKER = ".zgroup"
# Training reads short windows at random, and each read decompresses whole chunks.
_CHUNK_BYTES = 1 << 20
_COMPRESSOR: Any = {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 0}


def export_diffusion_policy(
    buffers: Buffers,
    out: PathLike,
    selection: Selection | None = None,
    *,
    snapshot: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> int:
    """Write one frame for each transition, and return their number. See `export_parquet`."""
    plan = Plan(selection or Selection())
    with Destination(out, overwrite) as destination:
        destination.require_local("a diffusion_policy export")
        destination.check_directory(_MARKER)
        sources = [source for source in plan.survey(buffers, snapshot) if source.clips]
        with (
            destination.new_directory(_MARKER) as partial,
            progress_bar(plan.size, progress) as bar,
        ):
            _write(Path(partial), plan, sources, bar.update)
    return plan.size


def _write(path: Path, plan: Plan, sources: list[Source], advance: Callable[[int], object]) -> None:
    # A Path, because zarr takes text with "::" in it for a URL.
    root = zarr.create_group(path, zarr_format=2, attributes={METADATA_KEY: plan.description()})
    data, meta = root.create_group("data"), root.create_group("meta")
    first = sources[0]
    examples = _named(frame_columns(plan, first, first.clips, first.clips.members(0, 1)))
    arrays = {name: _create(data, name, each, plan.size) for name, each in examples.items()}
    end = 0
    for source in sources:
        for rows in source.blocks(source.clips):
            start, end = end, end + len(rows)
            for name, values in _named(frame_columns(plan, source, source.clips, rows)).items():
                arrays[name][start:end] = values
            advance(len(rows))
    for name, values in _episode_columns(plan, sources).items():
        _create(meta, name, values, len(values))[:] = values


def _named(columns: dict[str, Array]) -> dict[str, Array]:
    """Its datasets look observations up by their bare names."""
    named: dict[str, Array] = {}
    for column, values in columns.items():
        if (name := column.removeprefix("observation.")) in named:
            raise InvalidInputError(
                f"observation {name!r} has the name of another array of a diffusion_policy export"
            )
        named[name] = values
    return named


def _episode_columns(plan: Plan, sources: list[Source]) -> dict[str, Array]:
    lengths = np.concatenate([source.clips.ends - source.clips.starts for source in sources])
    columns = {"episode_ends": np.cumsum(lengths, dtype=np.int64)}
    if plan.selection.validation:
        columns["validation"] = np.concatenate([s.held_out(s.clips.starts) for s in sources])
    return columns


def _create(group: zarr.Group, name: str, example: Array, rows: int) -> "zarr.Array[Any]":
    shape = example.shape[1:]
    return group.create_array(
        name,
        shape=(rows, *shape),
        dtype=example.dtype,
        chunks=(min(max(1, _CHUNK_BYTES // example[:1].nbytes), rows), *shape),
        compressors=_COMPRESSOR,
        config={"write_empty_chunks": True},  # or a lost file could not be told from zeros
    )
