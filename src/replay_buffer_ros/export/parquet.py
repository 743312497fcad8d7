"""Stream a buffer into one Parquet file."""

import uuid
from itertools import chain
from pathlib import Path

import pyarrow.parquet as pq

from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError
from replay_buffer_ros.export.rows import record_batches
from replay_buffer_ros.store.buffer import ReplayBuffer
from replay_buffer_ros.store.population import Population
from replay_buffer_ros.store.table import block_rows


def export_parquet(buffer: ReplayBuffer, out: Path) -> int:
    """Write one row for each transition, and return their number."""
    if out.exists():
        raise AlreadyExistsError(f"{out} already exists")
    population = Population.of(buffer.view())
    if not population.size:
        raise InvalidInputError(f"{buffer.path} holds no transitions")
    batches = record_batches(population, block_rows(buffer.schema.row_bytes))
    first = next(batches)
    partial = out.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with pq.ParquetWriter(partial, first.schema, compression="zstd") as writer:
            for batch in chain([first], batches):
                writer.write_batch(batch)
        partial.rename(out)
    finally:
        partial.unlink(missing_ok=True)
    return population.size
