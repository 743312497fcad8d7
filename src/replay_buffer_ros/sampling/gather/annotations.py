"""The columns that come on request and are not plain copies: events, `rare` and provenance."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from replay_buffer_ros.errors import InvalidInputError, suggest
from replay_buffer_ros.sampling.gather.plan import STORED_COLUMNS
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.sampling.source import SampledBuffer
from replay_buffer_ros.store import BUFFER_SHIFT, ROW_MASK, Array, Rows, Schema, View


def split_columns(schema: Schema, options: Options) -> tuple[list[str], list[str]]:
    """Return the requested columns that are stored as they are, and the others."""
    plain = {name: name for name in STORED_COLUMNS}
    plain |= {f"extra.{name}": f"extra/{name}" for name in schema.extras}
    wanted = [*options.columns, *(["events"] if options.relabel else [])]
    return [plain[n] for n in wanted if n in plain], [n for n in wanted if n not in plain]


def annotate(
    sources: Sequence[SampledBuffer], names: Sequence[str], ids: Rows, lasts: Rows, max_bytes: int
) -> dict[str, Array]:
    """Events are those of rows `ids` to `lasts`; the rest describe the first. Padding is 0."""
    views = [source.view for source in sources]
    owned = [ids >> BUFFER_SHIFT == number for number in range(len(sources))]
    rows = ids & ROW_MASK
    columns: dict[str, Array] = {}
    room = max_bytes - len(ids) * len(names)
    _check_room(room, max_bytes)
    for name in names:
        if name == "events" or name.startswith("event."):
            known = [event for view in views for event in view.facts.events]
            # A class that has not occurred yet is simply never set.
            events = known if name == "events" else [name.removeprefix("event.")]
            columns |= {f"event.{event}": np.zeros(len(ids), bool) for event in events}
            for view, mine in zip(views, owned, strict=True):
                bits = _events_between(view, rows[mine], lasts[mine])
                for bit, event in enumerate(view.facts.events):
                    if event in events:
                        columns[f"event.{event}"][mine] = bits >> bit & 1
        elif name == "rare":
            columns[name] = np.zeros(len(ids), bool)
            for view, mine in zip(views, owned, strict=True):
                columns[name][mine] = view.incidents.runs.contains(rows[mine])
        else:
            table, index = _provenance(name, views, owned, rows)
            _check_room(room := room - len(ids) * table.itemsize, max_bytes)
            columns[name] = table[index]
    return columns


def _check_room(room: int, max_bytes: int) -> None:
    if room < 0:
        raise InvalidInputError(f"the requested columns are over the limit of {max_bytes:,} bytes")


def _events_between(view: View, rows: Rows, lasts: Rows) -> Array:
    bits = np.zeros(len(rows), np.uint32)
    for step in range((lasts - rows).max(initial=0) + 1):
        bits |= view.events(np.minimum(rows + step, lasts))
    return bits


def _provenance(name: str, views: list[View], owned: list[Array], rows: Rows) -> tuple[Array, Rows]:
    """Return each record's value, and the record of each row."""
    key = name.removeprefix("provenance.")
    records = [record.values for view in views for record in view.facts.provenance]
    values: list[Any] = [record.get(key) for record in records]
    if all(value is None for value in values):
        known = {"events", "rare", *STORED_COLUMNS, *(key for each in records for key in each)}
        known |= {f"extra.{extra}" for extra in views[0].schema.extras}
        raise InvalidInputError(f"unknown column {name!r}; {suggest(key, known)}")
    # Beside NaN or a fraction, a whole number becomes a float, which must not round it.
    whole = all(isinstance(value, int) and abs(value) < 1 << 63 for value in values)
    if whole or all(v is None or (isinstance(v, int | float) and float(v) == v) for v in values):
        table = np.array([0, *(np.nan if value is None else value for value in values)])
    else:
        table = np.array(["", *("" if value is None else str(value) for value in values)])
    index, base = np.zeros(len(rows), np.int64), 1
    for view, mine in zip(views, owned, strict=True):
        index[mine] = base + view.read("provenance", rows[mine]).astype(np.int64)
        base += view.facts.provenance_count
    return table, index
