"""A buffer's transitions as columns: the row logic of every export."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from replay_buffer_ros.export.image_files import stored_files
from replay_buffer_ros.export.plan import Plan
from replay_buffer_ros.export.provenance import as_text, provenance_column
from replay_buffer_ros.export.source import Source
from replay_buffer_ros.store import (
    LABEL,
    PROVENANCE,
    TERMINATED,
    TRUNCATED,
    Array,
    Described,
    Key,
    Rows,
    Runs,
    View,
    stopped,
)

SPLITS = ("train", "validation")


def arrow_column(values: Array) -> pa.Array:
    """Each axis after the first becomes a fixed-size list, so shapes are kept."""
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def record_batches(plan: Plan, source: Source, runs: Runs) -> Iterator[pa.RecordBatch]:
    """Yield the transitions at `runs` in order, a bounded block at a time."""
    keys = {PROVENANCE + key: kinds for key, kinds in plan.provenance_kinds.items()}
    keys |= {LABEL + key: kinds for key, kinds in plan.label_kinds.items()}
    for rows in source.blocks(runs):
        observations = _observations(plan, source.view, rows)
        columns = {
            name: arrow_column(values) if isinstance(values, np.ndarray) else values
            for name, values in _columns(plan, source, rows, *observations).items()
        }
        if plan.selection.validation:
            columns["split"] = pa.array(SPLITS).take(source.held_out(rows).astype(np.int8))
        described = Described(source.view, rows)
        for key, kinds in keys.items():
            values = provenance_column(described.values(Key.parse(key)), kinds)
            columns[str(as_text(key))] = values.take(described.index)
        yield pa.RecordBatch.from_pydict(columns)


def _observations(plan: Plan, view: View, rows: Rows) -> tuple[dict[str, Any], dict[str, Any]]:
    """Before and after each step. A row that is both is read, and encoded, once."""
    before, after, needed = {}, {}, np.union1d(rows - 1, rows)
    at = needed.searchsorted(rows)
    for name in plan.columns["observation"]:
        column = f"observation/{name}"
        if name in plan.image_files:
            files = pa.array(stored_files(view, column, needed), pa.binary())
            before[name], after[name] = files.take(at - 1), files.take(at)
        else:
            values = view.read(column, needed)
            before[name], after[name] = values[at - 1], values[at]
    return before, after


def _columns(
    plan: Plan, source: Source, rows: Rows, before: Mapping[str, Any], after: Mapping[str, Any]
) -> dict[str, Any]:
    view = source.view
    flags, events = view.flags(rows), view.events(rows)
    masks = {name: 1 << bit for bit, name in enumerate(view.facts.events)}
    return {
        "id": source.ids(rows),
        **{f"observation.{name}": values for name, values in before.items()},
        "action": view.read("action", rows),
        **({"reward": view.read("reward", rows)} if view.schema.has_reward else {}),
        **{f"next_observation.{name}": values for name, values in after.items()},
        "terminated": flags & TERMINATED != 0,
        "truncated": flags & TRUNCATED != 0,
        **{f"extra.{name}": view.read(f"extra/{name}", rows) for name in plan.columns["extras"]},
        **({"buffer": np.full(len(rows), source.number, np.int64)} if plan.numbered else {}),
        **{
            name: view.read(name, rows).astype(np.int64) for name in ("episode", "step", "stamp_ns")
        },
        **{f"event.{name}": events & masks.get(name, 0) != 0 for name in plan.events},
        "rare": view.incidents.runs.contains(rows),
        "inclusion_weight": source.inclusion_weights(rows),
    }


def frame_columns(plan: Plan, source: Source, clips: Runs, rows: Rows) -> dict[str, Array]:
    """For formats that are sequences of frames, in which each of `clips` is an episode.

    The next observation is the next frame's, so a clip that stops early counts as truncated.
    """
    names = plan.columns["observation"]
    seen = {name: source.view.read(f"observation/{name}", rows - 1) for name in names}
    columns = _columns(plan, source, rows, seen, {})
    flags = stopped(source.view.flags(rows), np.isin(rows + 1, clips.ends))
    return columns | {"truncated": flags & TRUNCATED != 0}
