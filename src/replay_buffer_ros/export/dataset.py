"""A directory of Parquet files, in Hive partitions, to which later exports can add.

Each export is an increment. It counts once its marker exists, and each of its files describes
the whole dataset. Markers are empty, because Polars refuses a directory with other content.
"""

import errno
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
from pyarrow import fs

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.parquet_file import read_description, write_file
from replay_buffer_ros.export.plan import Plan, provenance_pieces
from replay_buffer_ros.export.provenance import as_text
from replay_buffer_ros.export.rows import SPLITS, record_batches
from replay_buffer_ros.export.source import Source
from replay_buffer_ros.store import Runs

_FILE_BYTES = 256 << 20  # in the buffer; next observations double it, and zstd shrinks it
_MAX_NAME_BYTES = 255
_MISSING = "__HIVE_DEFAULT_PARTITION__"
_MARKER = re.compile(r"_finished-(\d+)")
_PART = re.compile(r"(?:.*/)?part-(\d+)-\d+-\d+\.parquet")


def marker(increment: int) -> str:
    return f"_finished-{increment:05}"


def latest_description(destination: Destination) -> dict[str, Any] | None:
    """What the newest finished increment says, if the destination is a dataset."""
    if (
        destination.kind() != fs.FileType.Directory
        or destination.kind(marker(0)) != fs.FileType.File
    ):
        return None
    names = destination.names()
    newest = max(int(found[1]) for name in names if (found := _MARKER.fullmatch(name)))
    for name in _parts_of(names, newest):
        try:
            return read_description(destination.filesystem, f"{destination.path}/{name}")
        except (pa.ArrowInvalid, KeyError, TypeError):
            continue
    raise InvalidInputError(
        f"{destination.path} has no readable file of its last export, so what is new is unknown"
    )


def remove_unfinished(destination: Destination, increment: int) -> None:
    """Delete what a killed attempt at this increment had moved in."""
    if destination.kind(marker(increment)) == fs.FileType.NotFound:
        for name in _parts_of(destination.names(), increment):
            destination.filesystem.delete_file(f"{destination.path}/{name}")


def _parts_of(names: Sequence[str], increment: int) -> list[str]:
    return [n for n in names if (found := _PART.fullmatch(n)) and int(found[1]) == increment]


def check_partitions(plan: Plan, partition_by: Sequence[str]) -> None:
    choices = ["buffer", "episode", *(f"provenance.{key}" for key in plan.provenance_kinds)]
    choices += ["split"] if plan.selection.validation else []
    for name in partition_by:
        if name not in choices:
            hint = "it needs --validation" if name == "split" else suggest(name, choices)
            raise InvalidInputError(f"cannot partition by {name!r}; {hint}")
    if len(set(partition_by)) < len(partition_by):
        raise InvalidInputError(f"a column is named twice in {list(partition_by)}")


@dataclass(frozen=True)
class PartWriter:
    """Writes one buffer's files of an increment, in this process or on a Ray worker."""

    plan: Plan
    partition_by: Sequence[str]
    increment: int
    filesystem: fs.FileSystem
    root: str

    def write(self, source: Source, advance: Callable[[int], object]) -> int:
        description = self.plan.description() | {
            "increment": self.increment,
            "partition_by": list(self.partition_by),
        }
        file_rows = max(1, _FILE_BYTES // source.view.schema.decoded_bytes)
        for directory, runs in self._partitions(source).items():
            self._create(directory)
            for index, piece in enumerate(_cut(runs, file_rows)):
                name = f"part-{self.increment:05}-{source.number:05}-{index:05}.parquet"
                batches = (
                    batch.drop_columns(list(self.partition_by))
                    for batch in record_batches(self.plan, source, piece)
                )
                write_file(self.filesystem, f"{directory}/{name}", batches, description, advance)
        return source.clips.size

    def finish(self) -> None:
        self.filesystem.open_output_stream(f"{self.root}/{marker(self.increment)}").close()

    def _create(self, directory: str) -> None:
        try:
            self.filesystem.create_dir(directory)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            name = posixpath.relpath(directory, self.root)
            raise InvalidInputError(
                f"the partition {name[:80]}... is too long for a directory's name; "
                "partition by a column with shorter values"
            ) from None

    def _partitions(self, source: Source) -> dict[str, Runs]:
        pieces, provenance = provenance_pieces(source)
        episodes = source.view.read("episode", pieces.starts).tolist()
        held_out = source.held_out(pieces.starts).tolist()
        groups: dict[str, list[int]] = {}
        for at, values in enumerate(provenance):
            columns = {"buffer": source.number, "episode": episodes[at]}
            columns |= {f"provenance.{key}": value for key, value in values.items()}
            directory = self._directory({**columns, "split": SPLITS[held_out[at]]})
            groups.setdefault(directory, []).append(at)
        return {name: Runs.of(pieces.starts[at], pieces.ends[at]) for name, at in groups.items()}

    def _directory(self, columns: Mapping[str, Any]) -> str:
        levels = [_level(name, as_text(columns.get(name))) for name in self.partition_by]
        return posixpath.join(self.root, *levels)


def _level(column: str, label: str | None) -> str:
    """A Hive directory's name. It is quoted, because a label from the data may hold a slash."""
    parts = (column, _MISSING if label is None else label)
    name = "=".join(quote(part, "") for part in parts)
    if len(name) > _MAX_NAME_BYTES:  # quoting triples other scripts, and readers do not need it
        name = "=".join("".join(quote(c, "") if c.isascii() else c for c in p) for p in parts)
    return name


def _cut(runs: Runs, size: int) -> Iterator[Runs]:
    starts = [runs.members(rank, rank + 1).item() for rank in range(0, runs.size, size)]
    for start, end in zip(starts, np.r_[starts[1:], runs.ends[-1]], strict=True):
        yield runs & Runs.span(start, int(end))
