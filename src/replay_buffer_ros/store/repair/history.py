"""What the intact lines of a journal say."""

from dataclasses import dataclass, field
from typing import Any

from replay_buffer_ros.store.format.journal import BYTES, NUMBERED, Record, parse_line
from replay_buffer_ros.store.repair.reading import chunk_positions, read_column
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.table import Table

_CHECKSUM = len("0123456789abcdef ")
_RECORD_START = b'{"kind": '


@dataclass
class History:
    """The first three go by their number, which is how rows refer to them."""

    sessions: dict[int, int] = field(default_factory=dict)  # the first row of each
    events: dict[int, str] = field(default_factory=dict)
    provenance: dict[int, tuple[int, dict[str, Any]]] = field(default_factory=dict)  # row, values
    transitions_at: dict[int, int] = field(default_factory=dict)  # by row, as the records say
    others: list[Record] = field(default_factory=list)
    is_whole: bool = True

    def add(self, record: Record) -> None:
        kind = record["kind"]
        self.transitions_at[record["at"]] = record["transitions"]
        if kind not in NUMBERED:
            self.others.append(record)
            return
        known = (self.sessions, self.events, self.provenance)[NUMBERED.index(kind)]
        # Without a number, as 0.2.0 wrote them, a record's place is unknown after a lost line.
        number = record.get("number", len(known) if self.is_whole else None)
        if type(number) is not int:
            return
        if kind == "session":
            self.sessions[number] = record["at"]
        elif kind == "event":
            self.events[number] = record["name"]
        else:  # any value may have changed in a lost record
            _, before = self.provenance.get(number - 1, (0, {}))
            values = {k: v for k, v in (before | record["changes"]).items() if v is not None}
            self.provenance[number] = record["at"], values


def read_history(journal: Table, committed_end: int) -> History:
    column, history = journal.columns[BYTES], History()
    present = chunk_positions(column) | Runs.span(0, 1)
    text = b"".join(read_column(column, each).tobytes() for each in present.blocks(1 << 20))
    *lines, _ = text.rstrip(b"\0").split(b"\n")
    for line in lines:
        record = _parsed(line)
        if record is None:  # the damage may have hit only the end of the line before
            history.is_whole = False
            record = _parsed(line[max(line.rfind(_RECORD_START) - _CHECKSUM, 0) :])
        if record is not None:
            history.add(record)
    history.is_whole &= sum(len(line) + 1 for line in lines) >= committed_end
    return history


def _parsed(line: bytes) -> Record | None:
    try:
        return parse_line(line)
    except (ValueError, RecursionError):
        return None
