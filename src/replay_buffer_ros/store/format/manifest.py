"""The root metadata: the one document whose replacement is a commit."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from replay_buffer_ros import files
from replay_buffer_ros.checks import check_form
from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError, NotFoundError
from replay_buffer_ros.store.format import metadata
from replay_buffer_ros.store.format.field import MAX_FIELD_BYTES
from replay_buffer_ros.store.format.schema import MAX_EVENT_CLASSES, ROW_MASK, Schema
from replay_buffer_ros.store.retention.incidents import Incident
from replay_buffer_ros.store.retention.reservoir import NO_THRESHOLD
from replay_buffer_ros.store.retention.settings import Settings

FORMAT_VERSION = 2
ChunkRows = dict[str, dict[str, int]]  # by table, then column

_MAX_CHUNKS = 1 << 22  # of one column: far more than a process can map
_SPAN = {"first": ROW_MASK, "end": ROW_MASK}
_BYTE_SPAN = {"first": 1 << 62, "end": 1 << 62}
_EVENT_BITS = (1 << MAX_EVENT_CLASSES) - 1
# The attributes that the checksum covers, in its order, with their forms.
_HASHED = {
    "format_version": int,
    "buffer_id": str,
    "schema": {"observation": dict, "reward": bool, "extras": dict, "definitions": dict},
    "columns": list,
    "chunk_rows": dict.fromkeys(("ring", "rare", "incidents", "journal"), dict),
    "settings": dict,
    "ring": _SPAN,
    "rare": _SPAN | {"before_row": ROW_MASK},
    "incidents": _SPAN | {"open": object, "reach": list, "evicted": list},
    "journal": {"end": ROW_MASK},
    "retention": {"reservoir_threshold": str, "ring_limit": object},
    "snapshot": object,
    "frames": {"ring": _BYTE_SPAN, "rare": _BYTE_SPAN},
    "mirror": object,
}
_SINCE_VERSION_2 = ("frames", "mirror")
_MIRROR = {
    "capacity": object,
    "missed": ROW_MASK,
    "rewinds": ROW_MASK,
    "snapshot": object,
    "closed_at": ROW_MASK,
}
_OPEN_INCIDENT = _SPAN | {"episode": ROW_MASK, "events": _EVENT_BITS}
_SNAPSHOT = {"name": str, "created": str, "transitions": int, "hash": str}


class Span(NamedTuple):
    """Positions [first, end) of a table."""

    first: int = 0
    end: int = 0

    @property
    def size(self) -> int:
        return self.end - self.first


_NOTHING = Span()


class Regions(NamedTuple):
    """What changes when kept rows move from the ring's arrays to the rare ones."""

    stored_from: int
    rare: Span
    frames_from: int
    rare_frames: Span


class Mirroring(NamedTuple):
    """What only a mirror has."""

    capacity: int | None = None  # unless it keeps what its source keeps
    missed: int = 0  # transitions that the source had evicted before they were fetched
    rewinds: int = 0  # rises whenever stored rows are taken back, so that readers start afresh
    snapshot: str | None = None  # the hash of the source, if that is a snapshot
    closed_at: int = 0  # the source's end when it last had no writer


@dataclass(frozen=True)
class Manifest:
    buffer_id: str
    schema: Schema
    chunk_rows: ChunkRows
    settings: Settings
    ring: Span = _NOTHING
    stored_from: int = 0  # kept rows before this one are in the rare arrays
    rare: Span = _NOTHING
    incidents: Span = _NOTHING
    open_incident: Incident | None = None
    open_reach: dict[int, int] = field(default_factory=dict)
    evicted_incidents: dict[int, int] = field(default_factory=dict)
    journal_end: int = 0
    reservoir_threshold: int = NO_THRESHOLD
    ring_limit: int | None = None  # rows that the byte budget leaves for the ring
    snapshot: dict[str, Any] | None = None
    foreign: dict[str, Any] = field(default_factory=dict)  # attributes that a user added
    ring_frames: Span = _NOTHING  # in bytes
    rare_frames: Span = _NOTHING
    mirror: Mirroring | None = None
    version: int = FORMAT_VERSION  # as it was read; only the newest is written

    @property
    def rewinds(self) -> int:
        return self.mirror.rewinds if self.mirror else 0

    @property
    def regions(self) -> Regions:
        return Regions(self.stored_from, self.rare, self.ring_frames.first, self.rare_frames)

    def with_regions(self, regions: Regions) -> "Manifest":
        return replace(
            self, stored_from=regions.stored_from, rare=regions.rare,
            ring_frames=Span(regions.frames_from, self.ring_frames.end),
            rare_frames=regions.rare_frames,
        )  # fmt: skip

    def write(self, root: Path, name: str = metadata.NAME) -> None:
        attributes = {
            "format_version": FORMAT_VERSION,
            "buffer_id": self.buffer_id,
            "schema": self.schema.to_json(),
            "columns": list(self.schema.columns),
            "chunk_rows": self.chunk_rows,
            "settings": self.settings.to_json(),
            "ring": self.ring._asdict(),
            "rare": {**self.rare._asdict(), "before_row": self.stored_from},
            "incidents": {
                **self.incidents._asdict(),
                "open": self.open_incident and self.open_incident._asdict(),
                "reach": list(self.open_reach.items()),
                "evicted": list(self.evicted_incidents.items()),
            },
            "journal": {"end": self.journal_end},
            "retention": {
                "reservoir_threshold": f"{self.reservoir_threshold:016x}",
                "ring_limit": self.ring_limit,
            },
            "snapshot": self.snapshot,
            "frames": {"ring": self.ring_frames._asdict(), "rare": self.rare_frames._asdict()},
            "mirror": self.mirror and self.mirror._asdict(),
        }
        document = metadata.group_document(
            self.foreign | attributes | {"checksum": _checksum(attributes)}
        )
        files.replace_durably(root / name, document)


def read_manifest(root: Path, name: str = metadata.NAME) -> Manifest:
    path = root / name
    try:
        attributes = json.loads(path.read_bytes())["attributes"]
        version = attributes["format_version"]
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        cause = f"it has no {metadata.NAME}" if root.exists() else "the path does not exist"
        raise NotFoundError(f"there is no replay buffer at {root}: {cause}") from None
    except (KeyError, TypeError):
        raise InvalidInputError(f"{root} is not a replay buffer: no format_version") from None
    except (ValueError, RecursionError) as error:
        raise DamagedBufferError(f"{path} is not valid JSON: {error}") from None
    except MemoryError:
        raise DamagedBufferError(f"{path} is too large to read into memory") from None
    if version not in (1, FORMAT_VERSION):
        raise InvalidInputError(
            f"{root} has format version {version!r}, but this release reads up to version "
            f"{FORMAT_VERSION}; upgrade replay_buffer_ros"
        )
    if set(_hashed(attributes)) - set(attributes) or attributes.get("checksum") != _checksum(
        attributes
    ):
        raise DamagedBufferError(f"{path} fails its checksum: it was edited or damaged")
    try:
        manifest = _parse(attributes)
        check_positions(manifest)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        cause = str(error) if isinstance(error, InvalidInputError) else repr(error)
        raise DamagedBufferError(f"{path} does not follow the format: {cause}") from None
    return manifest


def _parse(attributes: dict[str, Any]) -> Manifest:
    check_form("attributes", attributes, hashed := _hashed(attributes))
    frames = attributes["frames"] if "frames" in hashed else {"ring": {}, "rare": {}}
    mirror = attributes["mirror"] if "mirror" in hashed else None
    rare, incidents, retention = (attributes[key] for key in ("rare", "incidents", "retention"))
    for what, value, form in (
        ("incidents.open", incidents["open"], _OPEN_INCIDENT),
        ("retention.ring_limit", retention["ring_limit"], 1 << 62),
        ("snapshot", attributes["snapshot"], _SNAPSHOT),
        ("mirror", mirror, _MIRROR),
    ):
        if value is not None:
            check_form(what, value, form)
    for key, most in (("reach", MAX_EVENT_CLASSES - 1), ("evicted", _EVENT_BITS)):
        for events, number in incidents[key]:
            check_form(f"an event in incidents.{key}", events, most)
            check_form(f"a number in incidents.{key}", number, ROW_MASK)
    threshold = int(retention["reservoir_threshold"], 16)
    check_form("retention.reservoir_threshold", threshold, NO_THRESHOLD)
    schema = attributes["schema"]
    for group, prefix in (("observation", "observation/"), ("extras", "extra/")):
        names = [
            name.removeprefix(prefix) for name in attributes["columns"] if name.startswith(prefix)
        ]
        schema[group] = {name: schema[group][name] for name in names}
    return Manifest(
        buffer_id=attributes["buffer_id"],
        schema=Schema.parse(**schema),
        chunk_rows=attributes["chunk_rows"],
        settings=Settings.parse(**attributes["settings"]),
        ring=Span(**attributes["ring"]),
        stored_from=rare["before_row"],
        rare=Span(rare["first"], rare["end"]),
        incidents=Span(incidents["first"], incidents["end"]),
        open_incident=incidents["open"] and Incident(**incidents["open"]),
        open_reach=dict(incidents["reach"]),
        evicted_incidents=dict(incidents["evicted"]),
        journal_end=attributes["journal"]["end"],
        reservoir_threshold=threshold,
        ring_limit=retention["ring_limit"],
        snapshot=attributes["snapshot"],
        foreign={key: attributes[key] for key in attributes.keys() - {*hashed, "checksum"}},
        ring_frames=Span(**frames["ring"]),
        rare_frames=Span(**frames["rare"]),
        mirror=mirror and Mirroring(**mirror),
        version=attributes["format_version"],
    )


def check_positions(manifest: Manifest) -> None:
    """Kernels turn these numbers into addresses without a further check."""
    columns = list(manifest.schema.columns)
    tables = {
        "ring": (columns, Span(manifest.stored_from, manifest.ring.end)),
        "rare": (["row", *columns], manifest.rare),
        "incidents": ([*Incident._fields, "checksum"], manifest.incidents),
        "journal": ([""], Span(0, manifest.journal_end)),
    }
    if manifest.schema.encoded:
        tables |= {name: ([""], getattr(manifest, name)) for name in ("ring_frames", "rare_frames")}
    for table, (names, span) in tables.items():
        sizes = manifest.chunk_rows[table]
        check_form(f"chunk_rows.{table}", sizes, dict.fromkeys(names, MAX_FIELD_BYTES))
        if len(sizes) != len(names) or any(rows.bit_count() != 1 for rows in sizes.values()):
            raise InvalidInputError(f"chunk_rows.{table} is not a power of two for each column")
        if not 0 <= span.size <= _MAX_CHUNKS * min(sizes.values()):
            raise InvalidInputError(f"{table} cannot hold positions {span.first} to {span.end}")
    first, end = manifest.ring
    if not manifest.stored_from <= first < max(end, 1):
        raise InvalidInputError(f"ring.first is {first}, outside the rows that the ring holds")
    if (incident := manifest.open_incident) and incident.first >= min(incident.end, end):
        raise InvalidInputError(f"incidents.open begins at {incident.first} and has no row")


def _hashed(attributes: dict[str, Any]) -> dict[str, object]:
    is_first = attributes["format_version"] == 1
    return {
        key: form for key, form in _HASHED.items() if not (is_first and key in _SINCE_VERSION_2)
    }


def _checksum(attributes: dict[str, Any]) -> str:
    return xxh3_64_hexdigest(
        json.dumps([attributes[key] for key in _hashed(attributes)], sort_keys=True).encode()
    )
