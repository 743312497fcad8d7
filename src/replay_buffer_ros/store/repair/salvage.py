"""Find the rows and incidents that pass their checksums."""

import numpy as np

from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.journal import session_bits
from replay_buffer_ros.store.format.layout import INCIDENT_COLUMNS, Tables, incident_columns
from replay_buffer_ros.store.format.manifest import Manifest
from replay_buffer_ros.store.format.schema import FIRST, Schema
from replay_buffer_ros.store.repair.history import History
from replay_buffer_ros.store.repair.reading import file_bytes, written_rows
from replay_buffer_ros.store.retention.incidents import INCIDENT
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.frames import have_frames
from replay_buffer_ros.store.tables.table import Table

_COPIED = ("episode", "step", "events", "provenance", "flags", "checksum")
#: An intact row: where it lies, its id, and its bookkeeping.
FOUND = np.dtype(
    [("row", "i8"), ("in_ring", "?"), ("position", "i8"), ("id", "i8")]
    + [(name, "u8" if name == "checksum" else "i8") for name in _COPIED]
)
_SESSIONS_TRIED = 256


def intact_rows(tables: Tables, schema: Schema, history: History) -> Array:
    """Each once, in order. Sessions that the journal has lost are added to `history`."""
    found = [np.empty(0, FOUND)]
    for table, frames in ((tables.rare, tables.rare_frames), (tables.ring, tables.ring_frames)):
        for positions, values in written_rows(table):
            rows = values.get("row", positions)
            part = np.empty(len(rows), FOUND)
            part["row"], part["in_ring"], part["position"] = rows, table is tables.ring, positions
            for name in _COPIED:
                part[name] = values[name]
            part["id"], intact = _identify(values, rows, history.sessions)
            whole = {name: column[intact] for name, column in values.items()}
            found.append(part[intact][have_frames(schema, whole, file_bytes(frames))])
    newest_first = np.concatenate(found)[::-1]
    unique: Array = newest_first[np.unique(newest_first["row"], return_index=True)[1]]
    return unique


def _identify(values: dict[str, Array], rows: Rows, sessions: dict[int, int]) -> tuple[Rows, Array]:
    """A checksum is seeded by the session, so a lost one is found by trying the next few."""
    tried = np.zeros(len(rows), bool)
    while True:
        known = np.array(sorted((row, n) for n, row in {-1: -1, **sessions}.items()), np.int64)
        numbers = known[known[:, 0].searchsorted(rows, "right") - 1, 1]
        ids = rows | session_bits(numbers)
        intact = checksums(values, ids) == values["checksum"]
        # A session begins with an episode, whose first row may be gone from the rare region.
        begins = (values["flags"] == FIRST) | (np.diff(rows, prepend=-2) != 1)
        begins[1:] |= intact[:-1] | (values["episode"][1:] != values["episode"][:-1])
        for at in np.flatnonzero(begins & ~intact & ~tried).tolist():
            tried[at], one = True, {name: each[at : at + 1] for name, each in values.items()}
            later = range(numbers[at] + 1, numbers[at] + 1 + _SESSIONS_TRIED)
            fits = (
                n
                for n in later
                if checksums(one, rows[at : at + 1] | session_bits(n)) == one["checksum"]
            )
            if (number := next(fits, None)) is not None:
                sessions[number] = int(rows[at])
                break
        else:
            return ids, intact


def listed_incidents(table: Table, manifest: Manifest) -> tuple[Array, bool]:
    """The intact entries that are not cancelled, and whether the commit's are all among them."""
    found, places = [np.empty(0, INCIDENT)], Runs()
    for positions, values in written_rows(table):
        entries = np.empty(len(positions), INCIDENT)
        for name in INCIDENT_COLUMNS:
            entries[name] = values[name]
        intact = incident_columns(entries, positions)["checksum"] == values["checksum"]
        intact &= positions >= manifest.incidents.first
        found.append(entries[intact])
        places |= Runs.of_rows(positions[intact])
    if manifest.open_incident:  # first, so that an entry of its end replaces it
        found.insert(0, np.array([manifest.open_incident], INCIDENT))
    entries = np.concatenate(found)[::-1]
    entries = entries[np.unique(entries["first"], return_index=True)[1]]
    return entries[entries["events"] != 0], not Runs.span(*manifest.incidents) - places


def raised_incidents(found: Array, history: History, manifest: Manifest, since: int) -> Array:
    """The window of each event that rose, or was marked, from row `since` on."""
    rule, rows = manifest.settings.rare, found["row"]
    follows = np.diff(rows, prepend=-2) == 1
    whole = sum(1 << bit for bit, name in history.events.items() if name in rule.whole)
    rising = np.where(follows, found["events"] & (~np.roll(found["events"], 1) | whole), 0)
    if rule.events is not None:  # an event whose name is lost may be one of them
        rising &= ~sum(1 << bit for bit, name in history.events.items() if name not in rule.events)
    for mark in (each for each in history.others if each["kind"] == "mark"):
        at = rows.searchsorted(mark["at"] - 1)
        rising[at : at + 1][rows[at : at + 1] == mark["at"] - 1] |= 1 << mark["bit"]
    triggers = found[is_trigger := (rising != 0) & (rows >= since)]
    windows = np.empty(len(triggers), INCIDENT)
    windows["first"] = triggers["row"] - np.minimum(rule.before, triggers["step"] - 1)
    windows["end"] = triggers["row"] + rule.after + 1
    # The window may have been wider when the rows were moved, and only kept rows are moved.
    moved = Runs.of_rows(rows[~found["in_ring"] & follows & (found["step"] > 0)])
    inside = moved.contains(triggers["row"])
    run = moved.edges.searchsorted(triggers["row"][inside], "right")
    windows["first"][inside] = np.minimum(windows["first"][inside], moved.edges[run - 1])
    windows["end"][inside] = np.maximum(windows["end"][inside], moved.edges[run])
    windows["episode"], windows["events"] = triggers["episode"], rising[is_trigger]
    return windows
