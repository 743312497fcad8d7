"""The journal of a repaired buffer: the intact records, moved with their rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from replay_buffer_ros.store.format.field import Array
from replay_buffer_ros.store.format.journal import Record
from replay_buffer_ros.store.repair.history import History
from replay_buffer_ros.store.repair.selection import Saved


def event_names(history: History, masks: list[Array | list[int]]) -> list[str]:
    """A name for each bit that is in use."""
    bits = [*history.events, *(each["bit"] for each in history.others if each["kind"] == "mark")]
    count = max(max(bits, default=-1) + 1, *(int(np.max(m, initial=0)).bit_length() for m in masks))
    return [history.events.get(bit, f"unnamed_{bit}") for bit in range(count)]


def new_records(
    history: History, saved: Saved, events: list[str], resumed: list[Record], is_whole: bool
) -> tuple[list[Record], Array]:
    """Return them in order, and the new provenance number of each saved row."""
    numbers, firsts = np.unique(saved.old["provenance"], return_index=True)
    unknown = zip(numbers.tolist(), saved.old["row"][firsts].tolist(), strict=True)
    blank: dict[int, tuple[int, dict[str, Any]]] = {n: (row, {}) for n, row in unknown}
    provenance = dict(sorted((blank | history.provenance).items()))
    described: list[tuple[int, dict[str, Any]]] = [
        *((0, {"kind": "event", "name": name}) for name in events),
        *((row, {"kind": "session"}) for row in sorted(history.sessions.values())),
        *_provenance_changes(provenance),
    ]
    records = [_placed(saved, saved.place(row), content) for row, content in described]
    for record in records:  # evicted rows cannot tell
        if record["at"] <= saved.ring_first:
            record["transitions"] = history.transitions_at.get(record["at"], record["transitions"])
    for record in (each for each in history.others if each["kind"] not in ("take", "discard")):
        if record["kind"] == "note" and not is_whole:  # so that a bag can fill the holes
            record["content"].pop("imported", None)
        records += _moved(saved, record)
    records += [_placed(saved, each["first"] + 2, each) for each in resumed]
    records.sort(key=lambda each: each["at"])
    return records, np.searchsorted(list(provenance), saved.old["provenance"])


def _placed(saved: Saved, at: int, content: dict[str, Any]) -> Record:
    at = min(at, saved.end)
    return content | {"at": at, "transitions": saved.transitions_before(at)}


def _provenance_changes(
    provenance: dict[int, tuple[int, dict[str, Any]]],
) -> Iterator[tuple[int, dict[str, Any]]]:
    before: dict[str, Any] = {}
    for row, values in provenance.values():
        changes = {
            key: values.get(key) for key in before | values if before.get(key) != values.get(key)
        }
        yield row, {"kind": "provenance", "changes": changes}
        before = values


def _moved(saved: Saved, record: Record) -> Iterator[Record]:
    if record["at"] <= saved.ring_first:
        yield record
    elif record["kind"] != "mark":
        yield _placed(saved, saved.place(record["at"]), record)
    else:
        marked = slice(*saved.old["row"].searchsorted((record["at"] - 1, record["at"])))
        if saved.is_transition[marked].any():
            yield _placed(saved, saved.place(record["at"]), record)
