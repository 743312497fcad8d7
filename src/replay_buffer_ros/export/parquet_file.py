"""Stream record batches into one Parquet file."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from replay_buffer_ros.export.plan import METADATA_KEY


def write_file(
    filesystem: fs.FileSystem,
    path: str,
    batches: Iterable[pa.RecordBatch],
    description: Mapping[str, Any] | None,
    advance: Callable[[int], object],
) -> int:
    """Write each batch as a row group, tell `advance` its number of rows, and return the sum."""
    remaining = iter(batches)
    first = next(remaining)
    schema, written = first.schema, 0
    if description is not None:
        schema = schema.with_metadata({METADATA_KEY: json.dumps(description)})
    with (
        # Otherwise a name that ends in .gz would compress the whole file once more.
        filesystem.open_output_stream(path, compression=None) as stream,
        pq.ParquetWriter(
            stream,
            schema,
            compression="zstd",
            use_dictionary=list(_repetitive_leaves(schema)),
            write_statistics=[
                each.name
                for each in schema
                if not (each.type.num_fields or each.type == pa.binary())
            ],
        ) as writer,
    ):
        for batch in chain([first], remaining):
            writer.write(batch)
            advance(batch.num_rows)
            written += batch.num_rows
    return written


def read_description(filesystem: fs.FileSystem, path: str) -> dict[str, Any]:
    with filesystem.open_input_file(path) as file:
        return dict(json.loads(pq.read_metadata(file).metadata[METADATA_KEY.encode()]))


def _repetitive_leaves(schema: pa.Schema) -> Iterator[str]:
    """Parquet widens bytes to 32 bits, which a dictionary undoes. On floats it only costs time."""
    for column in schema:
        path, kind = column.name, column.type
        while pa.types.is_fixed_size_list(kind):
            path, kind = f"{path}.list.element", kind.value_type
        if pa.types.is_string(kind) or (pa.types.is_integer(kind) and kind.bit_width <= 16):
            yield path
