"""Facts that do not fit in a row: sessions, event names, provenance, marks and notes.

The journal is an array of bytes holding lines of the form `<checksum> <JSON>`. Each record's
`at` is the length of the log when it was written, which orders it among the rows.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from xxhash import xxh3_64_hexdigest

from replay_buffer_ros.checks import check_count, check_form
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError
from replay_buffer_ros.store.format.field import Rows
from replay_buffer_ros.store.format.schema import (
    MAX_EVENT_CLASSES,
    ROW_BITS,
    ROW_MASK,
    SESSION_BITS,
)
from replay_buffer_ros.store.tables.table import Table

type Record = dict[str, Any]

BYTES = ""  # the table's only column is the `journal` array itself
MAX_RECORD_BYTES = 1 << 20
# Python's parser recurses, so a reader might fail on a value that its writer could just encode.
MAX_RECORD_DEPTH = 100

NUMBERED = ("session", "event", "provenance")

_EVERY_RECORD = {"kind": str, "at": ROW_MASK, "transitions": ROW_MASK}
_FORMS = {
    "event": {"name": str},
    "mark": {"bit": MAX_EVENT_CLASSES - 1, "flag": object},
    "discard": dict.fromkeys(("episode", "first", "steps"), ROW_MASK),
    "take": dict.fromkeys(("episode", "first"), ROW_MASK),
    "provenance": {"changes": dict},
    "note": {"content": dict},
}


def plain_json(what: str, value: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy as it will read back from disk."""

    def from_numpy(item: object) -> object:
        if isinstance(item, np.generic | np.ndarray):
            return item.tolist()
        raise TypeError(f"{item!r} is not text, a number, a list or a mapping")

    try:
        text = json.dumps(dict(value), allow_nan=False, default=from_numpy)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"{what} cannot be stored as JSON: {error}") from None
    check_count(f"the size of {what} in bytes", len(text), most=MAX_RECORD_BYTES)
    copy = dict(json.loads(text))
    check_count(f"the nesting of {what}", _depth(copy), most=MAX_RECORD_DEPTH)
    return copy


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [item for each in level for item in (each.values() if type(each) is dict else each)]
        depth += 1
    return depth


def as_line(record: Record) -> bytes:
    """Without its line end."""
    text = json.dumps(record).encode()
    return b"%s %s" % (xxh3_64_hexdigest(text).encode(), text)


def from_line(line: bytes) -> Any:
    """None if it fails its checksum. Raises ValueError or RecursionError if it is not JSON."""
    checksum, _, text = line.partition(b" ")
    return json.loads(text) if checksum == xxh3_64_hexdigest(text).encode() else None


def parse_line(line: bytes) -> Record | None:
    """None if it fails its checksum. Raises ValueError or RecursionError if it is no record."""
    record: Record | None = from_line(line)
    if record is None:
        return None
    check_form("record", record, _EVERY_RECORD)
    check_form(record["kind"], record, _FORMS.get(record["kind"], {}))
    if record["kind"] == "discard":  # samplers draw by these numbers
        at = record["at"]
        if (
            not record["first"] + record["steps"]
            == at
            == record["transitions"] + record["episode"] + 1
        ):
            raise InvalidInputError(f"the rows and steps of {record} do not add up")
    elif record["kind"] == "note":
        check_form("dropped", dropped := record["content"].get("dropped", {}), dict)
        check_form("dropped", dropped, dict.fromkeys(dropped, int))
    return record


@dataclass(frozen=True)
class Provenance:
    """Values that hold from `row` on, which had `transitions` before it, until the next record."""

    row: int
    transitions: int
    values: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Marks:
    """Events that were set by hand, in row order. Versions share one growing array."""

    _table: Rows = field(default_factory=lambda: np.empty((2, 0), np.int64))
    _count: int = 0

    @property
    def rows(self) -> Rows:
        return self._table[0, : self._count]

    @property
    def bits(self) -> Rows:
        return self._table[1, : self._count]

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.rows.tolist(), self.bits.tolist(), strict=True)

    def followed_by(self, marks: list[tuple[int, int]]) -> "Marks":
        table, count = self._table, self._count + len(marks)
        if count > table.shape[1]:
            table = np.concatenate((table, np.empty((2, count), np.int64)), axis=1)
        table[:, self._count : count] = np.transpose(marks)
        return Marks(table, count)

    def copy(self) -> "Marks":
        return Marks(self._table.copy(), self._count)


@dataclass(frozen=True)
class Facts:
    """What the journal said at one moment."""

    sessions: tuple[int, ...] = ()  # the first row of each
    session_episodes: tuple[int, ...] = ()  # the first episode of each
    events: tuple[str, ...] = ()  # by bit
    marks: Marks = field(default_factory=Marks)
    discarded: tuple[Record, ...] = ()
    resumed: tuple[tuple[int, int], ...] = ()  # episodes that go on with a take, and their rows
    notes: tuple[Record, ...] = ()
    rewards: tuple[tuple[int, str], ...] = ()  # the row from which each definition holds
    provenance_keys: frozenset[str] = frozenset()  # that have ever had a value
    # Provenance may change at every step, so versions share one growing list.
    provenance_count: int = 0
    _provenance: list[Provenance] = field(default_factory=list)

    @property
    def provenance(self) -> list[Provenance]:
        return self._provenance[: self.provenance_count]

    def provenance_record(self, number: int) -> Provenance:
        return self._provenance[number]

    def provenance_from(self, number: int) -> list[Provenance]:
        return self._provenance[number : self.provenance_count]

    @property
    def latest_provenance(self) -> Mapping[str, Any]:
        return self._provenance[self.provenance_count - 1].values if self.provenance_count else {}

    def ids(self, rows: Rows) -> Rows:
        session = np.searchsorted(self.sessions, rows, "right") - 1
        ids: Rows = rows | session_bits(session)
        return ids

    def after(self, records: Iterable[Record]) -> "Facts":
        """Take many at once, since each call copies the tuples that grow."""
        added: defaultdict[str, list[Any]] = defaultdict(list)
        values, reward = self.latest_provenance, self.rewards[-1][1] if self.rewards else None
        keys = self.provenance_keys
        for record in records:
            match record["kind"]:
                case "session":
                    added["sessions"].append(record["at"])
                    added["session_episodes"].append(record["at"] - record["transitions"])
                case "event":
                    added["events"].append(record["name"])
                case "mark" if record["flag"]:
                    added["marks"].append((record["at"] - 1, record["bit"]))
                case "discard":
                    added["discarded"].append(record)
                case "take":
                    added["resumed"].append((record["episode"], record["first"]))
                case "note":
                    added["notes"].append(record)
                case "provenance":
                    merged = {**values, **record["changes"]}
                    values = {key: value for key, value in merged.items() if value is not None}
                    self._provenance.append(Provenance(record["at"], record["transitions"], values))
                    keys = keys if keys.issuperset(values) else keys.union(values)
                    if reward != (reward := _reward_name(values)):
                        added["rewards"].append((record["at"], reward))
        marks = self.marks.followed_by(new) if (new := added.pop("marks", None)) else self.marks
        grown: dict[str, Any] = {name: (*getattr(self, name), *new) for name, new in added.items()}
        return replace(
            self, marks=marks, provenance_keys=keys, provenance_count=len(self._provenance), **grown
        )


def _reward_name(values: Mapping[str, Any]) -> str:
    keys = [key for key in ("reward_version", "reward_definition") if key in values]
    return ", ".join(f"{key} {values[key]!r}" for key in keys) or "no reward_version"


def session_bits(session: Any) -> Any:
    return (session % (1 << SESSION_BITS)) << ROW_BITS


class Journal:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.end = 0
        self.facts = Facts()
        self._committed = (self.end, self.facts)
        self._column = table.columns[BYTES]

    def unread(self) -> Iterator[tuple[Record, int]]:
        """Yield each whole record past `end`, with the position after it."""
        position = self.end
        for line in self._unread_bytes().split(b"\n")[:-1]:
            try:
                if (record := parse_line(line)) is None:
                    return
            except (ValueError, RecursionError) as error:
                raise DamagedBufferError(
                    f"{self.table.root} has a wrong record at byte {position}: {error}"
                ) from None
            position += len(line) + 1
            yield record, position

    def has_unread(self) -> bool:
        return self._column.is_set(self.end)

    def _unread_bytes(self) -> bytes:
        parts, position, size = [], self.end, self._column.chunk_rows
        while self.table.reachable_end(position, position + 1) > position:
            stop = position - position % size + size
            text, zero, _ = self._column.mapped.read(position, stop).tobytes().partition(b"\0")
            parts.append(text)
            if zero:
                break
            position = stop
        return b"".join(parts)

    def accept(self, record: Record, end: int) -> None:
        self.facts, self.end = self.facts.after([record]), end

    def read_committed(self, end: int) -> None:
        if self.end > end:  # a reader had run ahead of the commit
            self.end, facts = self._committed
            self.facts = replace(facts, marks=facts.marks.copy(), _provenance=facts.provenance)
        self.table.map_only(0, end)
        records, reached = [], self.end
        for record, position in self.unread():
            if position > end:
                break
            records.append(record)
            reached = position
        if reached != end:
            raise DamagedBufferError(f"{self.table.root} is damaged at byte {reached}")
        self.facts, self.end = self.facts.after(records), end
        self._committed = (end, self.facts)

    def append(self, record: Record) -> int:
        """Write a record and return the position after it, for `accept`."""
        facts = self.facts
        # Rows refer to these by their order, which a lost line must not shift for `repair`.
        counts = len(facts.sessions), len(facts.events), facts.provenance_count
        if record["kind"] in NUMBERED:
            record = record | {"number": counts[NUMBERED.index(record["kind"])]}
        line = as_line(record) + b"\n"
        self.table.reserve(self.end, self.end + len(line))
        self._column.write(self.end, np.frombuffer(line, np.uint8))
        return self.end + len(line)
