"""The root metadata: the one document whose replacement is a commit."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from replay_buffer_ros.errors import DamagedBufferError, InvalidInputError, NotFoundError
from replay_buffer_ros.store import files, metadata
from replay_buffer_ros.store.incidents import Incident
from replay_buffer_ros.store.reservoir import NO_THRESHOLD
from replay_buffer_ros.store.schema import Schema
from replay_buffer_ros.store.settings import Settings

FORMAT_VERSION = 1
_HASHED = (
    "format_version", "buffer_id", "schema", "columns", "chunk_rows", "settings",
    "ring", "rare", "incidents", "journal", "retention", "snapshot",
)  # fmt: skip


class Span(NamedTuple):
    """Positions [first, end) of a table."""

    first: int = 0
    end: int = 0

    @property
    def size(self) -> int:
        return self.end - self.first


_NOTHING = Span()


@dataclass(frozen=True)
class Manifest:
    buffer_id: str
    schema: Schema
    chunk_rows: dict[str, dict[str, int]]  # by table, then column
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

    def write(self, root: Path) -> None:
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
        }
        document = metadata.group_document(
            self.foreign | attributes | {"checksum": _checksum(attributes)}
        )
        files.replace_durably(root / metadata.NAME, document)


def read_manifest(root: Path) -> Manifest:
    path = root / metadata.NAME
    try:
        attributes = json.loads(path.read_bytes())["attributes"]
        version = attributes["format_version"]
    except (FileNotFoundError, NotADirectoryError):
        cause = f"it has no {metadata.NAME}" if root.exists() else "the path does not exist"
        raise NotFoundError(f"there is no replay buffer at {root}: {cause}") from None
    except (KeyError, TypeError):
        raise InvalidInputError(f"{root} is not a replay buffer: no format_version") from None
    except (ValueError, RecursionError) as error:
        raise DamagedBufferError(f"{path} is not valid JSON: {error}") from None
    if version != FORMAT_VERSION:
        raise InvalidInputError(
            f"{root} has format version {version!r}, but this release reads version "
            f"{FORMAT_VERSION}; upgrade replay_buffer_ros"
        )
    if set(_HASHED) - set(attributes) or attributes.get("checksum") != _checksum(attributes):
        raise DamagedBufferError(f"{path} fails its checksum: it was edited or damaged")
    rare, incidents, retention = (attributes[key] for key in ("rare", "incidents", "retention"))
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
        reservoir_threshold=int(retention["reservoir_threshold"], 16),
        ring_limit=retention["ring_limit"],
        snapshot=attributes["snapshot"],
        foreign={key: attributes[key] for key in attributes.keys() - {*_HASHED, "checksum"}},
    )


def _checksum(attributes: dict[str, Any]) -> str:
    return xxh3_64_hexdigest(
        json.dumps([attributes[key] for key in _HASHED], sort_keys=True).encode()
    )
