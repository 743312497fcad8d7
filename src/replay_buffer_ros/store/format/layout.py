"""The tables of a buffer, and the sizes of their chunks."""

import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.field import MAX_FIELD_BYTES, Array, Field, Rows
from replay_buffer_ros.store.format.journal import BYTES
from replay_buffer_ros.store.format.manifest import ChunkRows, Manifest
from replay_buffer_ros.store.format.schema import Schema
from replay_buffer_ros.store.retention.incidents import INCIDENT
from replay_buffer_ros.store.retention.settings import Settings
from replay_buffer_ros.store.tables.table import Table

SNAPSHOTS = "snapshots"
# These are inside an array, where Zarr readers do not look for members.
PRIORITIES = "journal/samplers"
SPARE_ROOT = "journal/root.json"
RESERVE = "journal/reserve"
TAIL = "journal/tail"
LABELS = "journal/labels"
INCIDENT_COLUMNS = INCIDENT.names or ()

_CHUNKS_PER_RING = 32
# The rare region grows without limit, so its floor is higher, to need fewer mappings.
_FLOOR_BYTES = {"ring": 64 << 10, "rare": 256 << 10, "incidents": 32 << 10, "journal": 64 << 10}
# A chunk takes its whole size at once, so those of frames stay small while mappings allow.
_FRAME_CHUNK_BYTES, _MOST_FRAME_CHUNKS = 1 << 20, 4096
_MAX_MAPPINGS = 40_000  # Linux allows a process 65,530


class Tables(NamedTuple):
    ring: Table
    rare: Table
    incidents: Table
    journal: Table
    ring_frames: Table  # these two have no column unless there are encoded frames
    rare_frames: Table

    @classmethod
    def at(cls, root: Path, manifest: Manifest) -> Self:
        return cls(
            *(
                Table(root / name, fields, manifest.chunk_rows.get(name, {}))
                for name, fields in _fields(manifest.schema).items()
            )
        )

    @property
    def appended(self) -> tuple[Table, Table, Table]:
        """Those that a step or a record goes to."""
        return self.ring, self.journal, self.ring_frames

    def extend_shapes(self, old: Manifest, new: Manifest) -> None:
        for table, before, after in zip(self, _ends(old), _ends(new), strict=True):
            table.extend_shapes(before, after)


def _ends(manifest: Manifest) -> tuple[int, ...]:
    return (
        manifest.ring.end, manifest.rare.end, manifest.incidents.end, manifest.journal_end,
        manifest.ring_frames.end, manifest.rare_frames.end,
    )  # fmt: skip


def _fields(schema: Schema) -> dict[str, Mapping[str, Field]]:
    int64, octets = Field(np.dtype("int64")), {BYTES: Field(np.dtype("uint8"))}
    return {
        "ring": schema.columns,
        "rare": {"row": int64, **schema.columns},
        "incidents": dict.fromkeys(INCIDENT_COLUMNS, int64) | {"checksum": Field(np.dtype("u8"))},
        "journal": octets,
        **dict.fromkeys(("ring_frames", "rare_frames"), octets if schema.encoded else {}),
    }


def incident_columns(entries: Array, positions: Rows) -> dict[str, Array]:
    values = {name: entries[name] for name in INCIDENT_COLUMNS}
    return values | {"checksum": checksums(values, positions)}


def plan_buffer(schema: Schema, settings: Settings, chunk_rows: int | None = None) -> Manifest:
    """Describe a new, empty buffer. `chunk_rows` overrides the size of every chunk."""
    if chunk_rows is not None and chunk_rows.bit_count() != 1:
        raise InvalidInputError(f"chunk_rows must be a power of two, not {chunk_rows}")
    manifest = Manifest(
        uuid.uuid4().hex, schema, size_chunks(schema, settings, chunk_rows), settings
    )
    _check_fit(manifest, settings)
    return manifest


def size_chunks(schema: Schema, settings: Settings, chunk_rows: int | None = None) -> ChunkRows:
    ring_rows = settings.ring_rows(schema)

    def size(table: str, field: Field) -> int:
        if table in _FLOOR_BYTES:
            wanted = ring_rows // _CHUNKS_PER_RING if table in ("ring", "rare") else 0
            rows = max(wanted, _FLOOR_BYTES[table] // field.nbytes, 1)
            rows = chunk_rows if chunk_rows and table != "journal" else rows
        else:
            whole = ring_rows * schema.frame_bytes
            rows = min(whole // _CHUNKS_PER_RING, _FRAME_CHUNK_BYTES)
            rows = max(
                rows, whole // _MOST_FRAME_CHUNKS, 2 * schema.frame_bytes, _FLOOR_BYTES["ring"]
            )
            rows = chunk_rows * schema.frame_bytes if chunk_rows else rows
        nearest = 1 << (rows + rows // 2).bit_length() - 1
        return min(nearest, 1 << (MAX_FIELD_BYTES // field.nbytes).bit_length() - 1)

    return {
        table: {name: size(table, field) for name, field in fields.items()}
        for table, fields in _fields(schema).items()
        if fields
    }


def mappable_rows(schema: Schema, sizes: ChunkRows) -> int:
    chunks = [1 / rows for rows in sizes["ring"].values()]
    chunks += [schema.frame_bytes / size for size in sizes.get("ring_frames", {}).values()]
    return int(_MAX_MAPPINGS / sum(chunks))


def chunk_set_bytes(manifest: Manifest, table: str) -> int:
    """The size of one chunk of each of a table's columns, and of its frames."""
    fields, sizes = _fields(manifest.schema)[table], manifest.chunk_rows
    frames = sum(sizes.get(f"{table}_frames", {}).values())
    return frames + sum(rows * fields[name].nbytes for name, rows in sizes[table].items())


def overhead_bytes(manifest: Manifest) -> int:
    """The most that partly filled chunks, at both ends of each table, add to the rows' size."""
    return 2 * sum(chunk_set_bytes(manifest, table) for table in _FLOOR_BYTES)


def changed_settings(manifest: Manifest, changes: Mapping[str, Any]) -> Settings:
    stored = manifest.settings.to_json()
    for key, value in changes.items():
        check_choice("setting", key, stored)
        if key in ("retention", "seed") and value != stored[key]:
            raise InvalidInputError(f"{key} is {stored[key]!r} in this buffer and cannot change")
    merged = {**stored, **changes}
    if isinstance(rare := changes.get("rare"), Mapping) and stored["rare"]["events"] != ():
        merged["rare"] = {**stored["rare"], **rare}
    settings = Settings.parse(**merged)
    _check_fit(manifest, settings)
    return settings


def _check_fit(manifest: Manifest, settings: Settings) -> None:
    least = overhead_bytes(manifest) + (settings.rare.before + 2) * manifest.schema.row_bytes
    if settings.max_bytes is not None and settings.max_bytes < least:
        raise InvalidInputError(
            f"max_bytes is {settings.max_bytes:,}, but this buffer's chunks need {least:,}"
        )
    if settings.ring_rows(manifest.schema) > (
        most := mappable_rows(manifest.schema, manifest.chunk_rows)
    ):
        raise InvalidInputError(
            f"capacity is {settings.capacity:,}, but at most {most:,} of this buffer's rows can "
            "be mapped into memory"
        )
