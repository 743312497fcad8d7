"""Open a piece from the network, and refuse it unless it fits the mirror in every way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from replay_buffer_ros.store.format.camera import Bytes
from replay_buffer_ros.store.format.checksum import checksums
from replay_buffer_ros.store.format.field import Array, Rows
from replay_buffer_ros.store.format.journal import Record, parse_line, session_bits
from replay_buffer_ros.store.format.schema import (
    FIRST,
    FRAME_STARTS,
    MAX_EVENT_CLASSES,
    ROW_MASK,
    TERMINATED,
    TRUNCATED,
    Schema,
)
from replay_buffer_ros.store.labels.file import parse_labels
from replay_buffer_ros.store.mirror.cutting import new_frames
from replay_buffer_ros.store.mirror.piece import Piece, refusal
from replay_buffer_ros.store.retention.incidents import INCIDENT, Incident, IncidentList
from replay_buffer_ros.store.runs import Runs
from replay_buffer_ros.store.tables.frames import reference


class Told(NamedTuple):
    """As much of a journal as rows refer to."""

    sessions: tuple[int, ...]
    events: int
    provenance: int
    at: int  # of its last record


class Content(NamedTuple):
    rows: Rows
    values: dict[str, Array]
    frames: list[Sequence[Bytes]]  # by row
    journal: bytes
    told: Told
    labels: list[Record]
    incidents: IncidentList


def opened(piece: Piece, schema: Schema, told: Told, closed: Array) -> Content:
    """`told` and `closed` are what the mirror has. The caller checks where the rows begin."""
    try:
        rows = _rows(piece)
        journal = bytes(piece.parts["journal"])
        told, provenance_rows = _told_after(told, journal)
        values = {
            name: np.frombuffer(piece.parts[name], field.dtype).reshape(len(rows), *field.shape)
            for name, field in schema.columns.items()
            if name != FRAME_STARTS
        }
        _check_rows(rows, values, told, provenance_rows)
        labels = parse_labels(bytes(piece.parts["labels"]))
        _require(None not in labels, "a label is damaged")
        frames, incidents = _frames(piece, schema, values), _incidents(piece, told, closed)
    except (KeyError, ValueError, TypeError, RecursionError) as error:
        raise refusal(repr(error)) from None
    return Content(rows, values, frames, journal, told, [*filter(None, labels)], incidents)


def _require(condition: object, cause: str) -> None:
    if not condition:
        raise refusal(cause)


def _rows(piece: Piece) -> Rows:
    edges = np.frombuffer(piece.parts["rows"], np.int64).reshape(-1, 2).ravel()
    _require((np.diff(edges, prepend=-1, append=ROW_MASK) > 0).all(), "its rows are out of order")
    _require(Runs(edges).size == len(piece.parts["valid"]), "it lacks rows")
    _require(piece.header.kind == "gap" or len(edges) <= 2, "its rows have a hole")
    return Runs(edges).members()


def _told_after(told: Told, journal: bytes) -> tuple[Told, list[int]]:
    """Also return the row of each new provenance record."""
    (sessions, events, provenance, at), starts = told, []
    *lines, rest = journal.split(b"\n")
    _require(not rest, "a record is cut short")
    for line in lines:
        if (record := parse_line(line)) is None or record["at"] < at:
            raise refusal("a record is damaged or out of order")
        at, kind = record["at"], record["kind"]
        sessions += (at,) * (kind == "session")
        events += kind == "event"
        starts += [at] * (kind == "provenance")
        _require(kind != "mark" or (at and record["bit"] < events), "a mark has no event")
    _require(events <= MAX_EVENT_CLASSES, "it has too many events")
    return Told(sessions, events, provenance + len(starts), at), starts


def _check_rows(
    rows: Rows, values: dict[str, Array], told: Told, provenance_rows: list[int]
) -> None:
    session = np.searchsorted(told.sessions, rows, "right") - 1
    sums = checksums(values, rows | session_bits(session))
    _require(((sums == values["checksum"]) & (session >= 0)).all(), "a row fails its checksum")
    episode, step, flags = (values[name].astype(np.int64) for name in ("episode", "step", "flags"))
    provenance = (
        told.provenance - len(provenance_rows) - 1 + np.searchsorted(provenance_rows, rows, "right")
    )
    is_sound = (values["valid"].view(np.uint8) == 1) & (values["provenance"] == provenance)
    is_sound &= values["events"].astype(np.int64) >> told.events == 0
    is_sound &= np.where(step == 0, flags == FIRST, flags & ~(TERMINATED | TRUNCATED) == 0)
    is_sound &= (episode >= 0) & (2 * episode + step <= rows)
    _require(is_sound.all() and follow_on(rows, episode, step), "its rows do not fit together")


def follow_on(rows: Rows, episode: Rows, step: Rows) -> bool:
    """Whether each of two neighbouring rows is the next step, or begins the next episode."""
    goes_on = (np.diff(episode) == 0) & (np.diff(step) == 1)
    begins = (np.diff(episode) == 1) & (step[1:] == 0) & (step[:-1] != 0)
    return bool((goes_on | begins | (np.diff(rows) != 1)).all())


def _frames(piece: Piece, schema: Schema, values: dict[str, Array]) -> list[Sequence[Bytes]]:
    content, cameras = piece.parts["frames"], []
    for name in schema.encoded:
        sent, frames = new_frames(values[name]), []
        for length, digest in values[name][sent].tolist():
            frame, content = content[:length], content[length:]
            _require(length and reference(frame) == (length, digest), "a frame fails its hash")
            frames.append(frame)
        places = sent.searchsorted(np.arange(len(values[name])), "right") - 1
        _require((places >= 0).all(), "a frame is missing")
        cameras.append([frames[at] for at in places.tolist()])
    return [*zip(*cameras, strict=True)]


def _incidents(piece: Piece, told: Told, ours: Array) -> IncidentList:
    header = piece.header
    _require(header.incidents_kept <= len(ours), "it follows incidents that are not here")
    new = np.frombuffer(piece.parts["incidents"], INCIDENT)
    current = header.open_incident and Incident(*header.open_incident)
    incidents = IncidentList(
        np.concatenate((ours[: header.incidents_kept], new)), current, dict(header.reach),
        dict(header.evicted),
    )  # fmt: skip
    edges = np.column_stack((incidents.all["first"], incidents.all["end"])).ravel()
    _require((np.diff(edges, prepend=1) >= 0).all(), "its incidents are out of order")
    masks = incidents.all["events"]
    are_named = (masks > 0).all() and not (masks >> told.events).any()
    _require(
        are_named and all(bit < told.events for bit in incidents.reach), "an incident has no event"
    )
    return incidents
