"""The `zarr.json` documents of groups and arrays.

zarr-python composes them, but we write them, because it never calls fsync.
"""

import json
import math
from functools import lru_cache
from pathlib import Path
from typing import Any

from replay_buffer_ros.store.format.field import Field
from replay_buffer_ros.store.tables.column import Column

NAME = "zarr.json"


def group_document(attributes: dict[str, Any] | None = None) -> bytes:
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes or {}}
    return json.dumps(document, indent=1).encode()


def array_document(column: Column, end: int) -> bytes:
    """Describe a column that holds positions up to `end`. Its length grows by whole chunks."""
    length = math.ceil(end / column.chunk_rows) * column.chunk_rows
    document = _compose(column.field, column.chunk_rows) | {"shape": [length, *column.field.shape]}
    return json.dumps(document).encode()


def make_group(directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    if not (directory / NAME).exists():
        (directory / NAME).write_bytes(group_document())


@lru_cache(maxsize=1024)
def _compose(field: Field, chunk_rows: int) -> dict[str, Any]:
    import zarr  # slow to import, and readers do not need it

    store: dict[str, Any] = {}
    zarr.create_array(
        store,
        shape=(0, *field.shape),
        chunks=(chunk_rows, *field.shape),
        dtype=field.dtype,
        compressors=None,
        fill_value=math.nan if field.dtype.kind == "f" else field.dtype.type(0),
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return dict(json.loads(store[NAME].to_bytes()))
