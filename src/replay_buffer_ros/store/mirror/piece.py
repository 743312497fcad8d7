"""What a mirror says that it has, and what it gets in return."""

import json
import struct
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from xxhash import xxh3_64_intdigest

from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError
from replay_buffer_ros.store.format.checksum import reflagged
from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.format.journal import BYTES, Record
from replay_buffer_ros.store.format.schema import MAX_EVENT_CLASSES, ROW_MASK
from replay_buffer_ros.store.tables.table import MappedTable
from replay_buffer_ros.store.view import View

type Count = Annotated[int, Field(ge=0, le=ROW_MASK)]
type Hash = Annotated[int, Field(ge=0, lt=1 << 64)]

_LENGTH = struct.Struct("<I")
_JOURNAL_MARK_BYTES = 4096


@dataclass(frozen=True)
class Cursor:
    """Each hash lets the source tell whether the mirror's past is still its own."""

    buffer_id: str
    end: Count = 0
    row_hash: Hash = 0
    journal_end: Count = 0
    journal_hash: Hash = 0
    events: Annotated[int, Field(ge=0, le=MAX_EVENT_CLASSES)] = 0  # that its journal has named
    labels: Count = 0
    labels_hash: Hash = 0
    incidents: Count = 0  # closed ones
    incidents_hash: Hash = 0
    gap_from: Count | None = None  # while it fetches the kept rows that the ring has left

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def parse(cls, text: str) -> "Cursor":
        try:
            return _CURSOR.validate_json(text)
        except ValidationError as error:
            raise InvalidInputError(f"the cursor is wrong: {_cause(error)}") from None


def row_hash(view: View, end: int) -> int:
    """Of the row before `end`, without the flags that it may gain."""
    row = np.array([end - 1])
    return int(reflagged(view.read("checksum", row), view.read("flags", row), 0)[0]) if end else 0


def journal_hash(journal: MappedTable, end: int) -> int:
    return xxh3_64_intdigest(journal[BYTES].read(max(end - _JOURNAL_MARK_BYTES, 0), end).data)


def labels_hash(records: tuple[Record, ...]) -> int:
    return xxh3_64_intdigest(json.dumps(records[-1:]).encode())


def incidents_hash(closed: Array) -> int:
    return xxh3_64_intdigest(closed.tobytes())


@dataclass
class Header:
    """`kind` says where the rows go, or which of the mirror's past the source does not have."""

    kind: Literal["ring", "gap", "other rows", "other labels"]
    buffer_id: str
    settings: dict[str, Any]
    source_first: Count  # the source's ring, and its transitions ever
    source_end: Count
    recorded: Count
    recorded_before: Count  # the recorder's present run
    newest_ns: int  # the stamp of its newest row
    threshold: Hash
    evicted: list[tuple[Count, Count]]
    snapshot: str | None = None  # its hash, since it has the id of the buffer that it is of
    is_growing: bool = True
    schema: dict[str, Any] | None = None  # for a mirror that does not exist yet
    is_last: bool = False  # the mirror then has all that the source has
    incidents_kept: Count = 0  # of the mirror's closed ones, which those of the piece follow
    open_incident: tuple[Count, Count, Count, Count] | None = None
    reach: list[tuple[Count, Count]] = field(default_factory=list)
    sizes: dict[str, Count] = field(default_factory=dict)  # of the parts


@dataclass
class Piece:
    """The parts are "rows", "incidents", "journal", "labels", "frames", and each column."""

    header: Header
    parts: dict[str, bytes | memoryview] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        self.header.sizes = {name: len(part) for name, part in self.parts.items()}
        text = json.dumps(vars(self.header)).encode()
        return b"".join([_LENGTH.pack(len(text)), text, *self.parts.values()])

    @classmethod
    def parse(cls, content: bytes) -> Self:
        try:
            end = _LENGTH.size + _LENGTH.unpack_from(content)[0]
            piece = cls(_HEADER.validate_json(content[_LENGTH.size : end]))
        except (struct.error, ValidationError) as error:
            raise refusal(_cause(error)) from None
        for name, size in piece.header.sizes.items():
            piece.parts[name] = memoryview(content)[end : (end := end + size)]
        if end != len(content):
            raise refusal("its parts do not add up")
        return piece


def refusal(cause: str) -> DamagedBufferError:
    return DamagedBufferError(f"a piece of the log was refused: {cause}")


def _cause(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


_CURSOR, _HEADER = TypeAdapter(Cursor), TypeAdapter(Header)
