"""Columns that share their positions, with a checksum for each row."""

from collections.abc import Mapping
from pathlib import Path

from replay_buffer_ros import files
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.field import Array, Field
from replay_buffer_ros.store.tables.column import Column, MappedColumn

type MappedTable = Mapping[str, MappedColumn]

_BLOCK_BYTES = 8 << 20


def block_rows(row_bytes: int) -> int:
    """How many rows to handle at once, so that memory stays bounded."""
    return max(1, _BLOCK_BYTES // row_bytes)


class Table:
    def __init__(
        self, root: Path, fields: Mapping[str, Field], chunk_rows: Mapping[str, int]
    ) -> None:
        self.root = root
        self.columns = {
            name: Column(root / name, field, chunk_rows[name]) for name, field in fields.items()
        }
        self.row_bytes = sum(field.nbytes for field in fields.values())
        self._mapped: MappedTable | None = None

    @property
    def mapped(self) -> MappedTable:
        """The chunks mapped now. It is the same object until they change."""
        if self._mapped is None:
            self._mapped = {name: column.mapped for name, column in self.columns.items()}
        return self._mapped

    def _note_mappings(self) -> None:
        seen = self._mapped
        if seen and any(seen[name] is not each.mapped for name, each in self.columns.items()):
            self._mapped = None

    def create(self, end: int = 0) -> None:
        for column in self.columns.values():
            if column.directory != self.root:
                metadata.make_group(self.root)
                metadata.make_group(column.directory.parent)
            column.directory.mkdir(exist_ok=True)
            (column.directory / metadata.NAME).write_bytes(metadata.array_document(column, end))

    def map_only(self, first: int, end: int) -> None:
        try:
            for column in self.columns.values():
                column.unmap_outside(first, end)
                column.map(first, end)
        finally:
            self._note_mappings()

    def overlay(self, name: str, first: int, values: Array | None) -> None:
        self.columns[name].overlay(first, values)
        self._note_mappings()

    def write_overlays(self) -> None:
        try:
            for column in self.columns.values():
                column.write_overlay()
        finally:
            self._note_mappings()

    def unmap_from(self, end: int) -> None:
        for column in self.columns.values():
            column.unmap_outside(0, end)
        self._note_mappings()

    def reachable_end(self, first: int, end: int) -> int:
        for column in self.columns.values():
            end = column.reachable_end(first, end)
        self._note_mappings()
        return end

    def bytes_to_reserve(self, first: int, end: int) -> int:
        return sum(len(c.unmapped(first, end)) * c.chunk_bytes for c in self.columns.values())

    def reserve(self, first: int, end: int) -> None:
        try:
            for column in self.columns.values():
                column.reserve(first, end)
        finally:
            self._note_mappings()

    def read(self, first: int, end: int) -> dict[str, Array]:
        return {name: column.mapped.read(first, end) for name, column in self.columns.items()}

    def write(self, first: int, values: Mapping[str, Array]) -> None:
        for name, column in self.columns.items():
            column.write(first, values[name])

    def sync(self, first: int, end: int) -> None:
        for column in self.columns.values():
            column.sync(first, end)

    def extend_shapes(self, old_end: int, end: int) -> None:
        """Let Zarr readers see the chunks that were added since `old_end`."""
        for column in self.columns.values():
            if len(column.mapped.numbers(0, end)) > len(column.mapped.numbers(0, old_end)):
                document = metadata.array_document(column, end)
                files.replace_durably(column.directory / metadata.NAME, document)

    def delete_outside(self, low: int, high: int) -> None:
        for column in self.columns.values():
            column.delete_outside(low, high)

    def close(self) -> None:
        for column in self.columns.values():
            column.close()
        self._mapped = None
