"""The columns that come on request and are not plain copies: events, `rare`, provenance, labels."""

from collections.abc import Sequence

import numpy as np

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.sampling.gather.plan import STORED_COLUMNS
from replay_buffer_ros.sampling.gather.provenance import ValueColumn
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import (
    BUFFER_SHIFT,
    ROW_MASK,
    Array,
    Key,
    Rows,
    Runs,
    Schema,
    View,
    bits_of,
)


def split_columns(schema: Schema, options: Options) -> tuple[list[str], list[str]]:
    """Return the requested columns that are stored as they are, and the others."""
    plain = {name: name for name in STORED_COLUMNS}
    plain |= {f"extra.{name}": f"extra/{name}" for name in schema.extras}
    wanted = [*options.columns, *(["events"] if options.relabel else [])]
    return [plain[n] for n in wanted if n in plain], [n for n in wanted if n not in plain]


class Annotations:
    def __init__(self, sources: Sequence[SampledBuffer], names: Sequence[str]) -> None:
        self._sources, self._names = sources, names
        self._provenance: dict[str, ValueColumn] = {}

    def columns(self, ids: Rows, lasts: Rows, max_bytes: int) -> dict[str, Array]:
        """Events are those of rows `ids` to `lasts`; the rest describe the first. Padding is 0."""
        views = [source.view for source in self._sources]
        owned = [ids >> BUFFER_SHIFT == number for number in range(len(views))]
        rows = ids & ROW_MASK
        known = [event for view in views for event in view.facts.events]
        columns: dict[str, Array] = {}
        room = max_bytes - len(ids) * (len(self._names) + len(known) * ("events" in self._names))
        _check_room(room, max_bytes)
        events: dict[str, Array] = {}
        for name in self._names:
            if name == "events" or name.startswith("event."):
                # A class that has not occurred yet is simply never set.
                for event in known if name == "events" else [name.removeprefix("event.")]:
                    columns[f"event.{event}"] = events[event] = np.zeros(len(ids), bool)
            elif name == "rare":
                columns[name] = np.zeros(len(ids), bool)
                for view, mine in zip(views, owned, strict=True):
                    columns[name][mine] = view.incidents.runs.contains(rows[mine])
            else:
                table, index = self._provenance_column(name, views).values(
                    self._sources, owned, rows
                )
                _check_room(room := room - len(ids) * table.itemsize, max_bytes)
                columns[name] = table[index]
        for source, mine in zip(self._sources, owned, strict=True) if events else ():
            bits = _events_between(source, rows[mine], lasts[mine])
            for bit, event in enumerate(source.view.facts.events):
                if event in events:
                    events[event][mine] = bits >> bit & 1
        return columns

    def _provenance_column(self, name: str, views: list[View]) -> ValueColumn:
        if name not in self._provenance:
            key = Key.parse(name)
            known = {each for view in views for each in view.facts.provenance_keys}
            known |= {each for view in views for each in view.takes.keys if key.in_labels}
            if key.in_provenance and key.name not in known:  # a label may still be given
                known |= {"events", "rare", *STORED_COLUMNS}
                known |= {f"extra.{extra}" for extra in views[0].schema.extras}
                raise InvalidInputError(f"unknown column {name!r}; {suggest(key.name, known)}")
            self._provenance[name] = ValueColumn(key, len(views))
        return self._provenance[name]


def _check_room(room: int, max_bytes: int) -> None:
    if room < 0:
        raise InvalidInputError(f"the requested columns are over the limit of {max_bytes:,} bytes")


def _events_between(source: SampledBuffer, rows: Rows, lasts: Rows) -> Array:
    """Windows may overlap, so each row is read once."""
    view = source.view
    if (rows == lasts).all():
        return view.with_marks(source.read("events", rows), rows)
    bits = np.zeros(len(rows), np.uint32)
    for block in Runs.of(rows, lasts + 1).blocks(1 << 20):
        events = view.events(block)
        for bit in bits_of(int(np.bitwise_or.reduce(events))):
            having = block[events >> bit & 1 != 0]
            bits[having.searchsorted(rows) < having.searchsorted(lasts, "right")] |= np.uint32(
                1 << bit
            )
    return bits
