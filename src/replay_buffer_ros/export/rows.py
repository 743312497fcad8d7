"""A buffer's transitions as Arrow record batches: the row logic of every tabular export."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from replay_buffer_ros.store.population import Population
from replay_buffer_ros.store.schema import TERMINATED, TRUNCATED, Array, Rows


def arrow_column(values: Array) -> pa.Array:
    """Each axis after the first becomes a fixed-size list, so shapes are kept."""
    column = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def provenance_column(values: Sequence[Any]) -> pa.Array:
    if all(isinstance(value, int | float | None) for value in values):
        return pa.array(values)
    return pa.array(
        [v if isinstance(v, str | None) else json.dumps(v) for v in values], pa.string()
    )


def record_batches(population: Population, block: int) -> Iterator[pa.RecordBatch]:
    view = population.view
    records = [record.values for record in view.facts.provenance]
    keys = dict.fromkeys(key for record in records for key in record)
    provenance = {key: provenance_column([record.get(key) for record in records]) for key in keys}
    for rows in view.transitions(population.runs, block):
        columns = {
            name: arrow_column(values) for name, values in _columns(population, rows).items()
        }
        index = view.read("provenance", rows)
        columns |= {f"provenance.{key}": table.take(index) for key, table in provenance.items()}
        yield pa.RecordBatch.from_pydict(columns)


def _columns(population: Population, rows: Rows) -> dict[str, Array]:
    view, schema = population.view, population.view.schema
    flags, events = view.flags(rows), view.events(rows)
    return {
        "id": view.facts.ids(rows),
        **{f"observation.{n}": view.read(f"observation/{n}", rows - 1) for n in schema.observation},
        "action": view.read("action", rows),
        **({"reward": view.read("reward", rows)} if schema.has_reward else {}),
        **{
            f"next_observation.{n}": view.read(f"observation/{n}", rows) for n in schema.observation
        },
        "terminated": flags & TERMINATED != 0,
        "truncated": flags & TRUNCATED != 0,
        **{f"extra.{name}": view.read(f"extra/{name}", rows) for name in schema.extras},
        **{
            name: view.read(name, rows).astype(np.int64) for name in ("episode", "step", "stamp_ns")
        },
        **{f"event.{name}": events >> bit & 1 != 0 for bit, name in enumerate(view.facts.events)},
        "rare": view.incidents.runs.contains(rows),
        "inclusion_weight": population.inclusion_weights(rows),
    }
