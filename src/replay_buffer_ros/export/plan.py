"""What the buffers of one export have in common: its columns, and its description."""

import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from replay_buffer_ros import __version__
from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.image_files import lossless_format
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers, Cursor, Source, opened
from replay_buffer_ros.store import (
    Key,
    Runs,
    Schema,
    check_known,
    clash,
    differences,
    filter_keys,
    kind_of,
)

METADATA_KEY = "replay_buffer_ros"
_DESCRIBED = (
    "columns", "image_files", "events", "provenance_kinds", "label_kinds", "rewards", "buffers",
)  # fmt: skip
# Provenance may change at every step, and readers limit the size of a file's metadata.
_MAX_DESCRIBED_RECORDS = 1000
_MAX_DESCRIBED_BYTES = 1 << 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """A source without its data: all that another process needs to open it again."""

    path: str
    number: int
    start: Cursor | None
    stop: Cursor
    size: int


@dataclass
class Plan:
    """Small and picklable. Every file of an export has the columns that it names."""

    selection: Selection
    numbered: bool = False  # whether there is a `buffer` column
    decode: bool = True  # if not, the first buffer's encoded frames are in `image_files`
    image_files: list[str] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)  # the schema without its definitions
    events: list[str] = field(default_factory=list)
    provenance_kinds: dict[str, list[str]] = field(default_factory=dict)
    label_kinds: dict[str, list[str]] = field(default_factory=dict)
    rewards: list[str] = field(default_factory=list)
    buffers: list[dict[str, Any]] = field(default_factory=list)  # described, by number
    members: list[Member] = field(default_factory=list)

    @classmethod
    def resumed(cls, selection: Selection, description: Mapping[str, Any]) -> Self:
        """Go on from an earlier export, so that buffers keep their numbers and columns stay."""
        kept = {key: description[key] for key in _DESCRIBED if key in description}
        return cls(selection, True, **kept)

    @property
    def schema(self) -> Schema:
        return Schema.parse(**self.columns)

    @property
    def size(self) -> int:
        return sum(member.size for member in self.members)

    def description(self) -> dict[str, Any]:
        described = {key: getattr(self, key) for key in _DESCRIBED}
        return {"version": __version__, "selection": self.selection.to_json(), **described}

    def survey(
        self, buffers: Buffers, snapshot: str | None, *, hold: bool = True, append: bool = False
    ) -> list[Source]:
        """Take in the buffers. With `hold`, return the very versions that were surveyed."""
        resumed, sources = bool(self.buffers), []
        known_keys: set[str] = set()
        for buffer in opened(buffers, snapshot):
            ids = [each["id"] for each in self.buffers]
            number = ids.index(buffer.id) if append and buffer.id in ids else len(ids)
            if any(member.number == number for member in self.members):
                raise InvalidInputError(
                    f"{buffer.path} is a copy or snapshot of {self.buffers[number]['path']}, "
                    "so an incremental export cannot tell them apart"
                )
            start = Cursor(**self.buffers[number]["cursor"]) if number < len(ids) else None
            source = Source(buffer, self.selection, number, start, settled=append)
            if append:
                _check_no_label(self.selection, source)
            known_keys |= filter_keys(source.view)
            self._add(source)
            if hold:
                sources.append(source)
        self.numbered |= len(self.buffers) > 1
        for name in self.selection.events:
            check_choice("event", name, self.events)
        check_known(self.selection.where, known_keys)
        if not self.size and not resumed:
            names = ", ".join(member.path for member in self.members)
            filtered = "" if self.selection == Selection() else " that pass the filters"
            raise InvalidInputError(f"{names} holds no transitions{filtered}")
        return sources

    def _add(self, source: Source) -> None:
        view = source.view
        columns = view.schema.to_json()
        definitions = columns.pop("definitions")
        columns.pop("cameras", None)
        self._check_fits(source, columns, definitions)
        if not (self.columns or self.decode):
            self.image_files = [
                column.removeprefix("observation/")
                for column, camera in view.schema.encoded.items()
                if lossless_format(camera)
            ]
        self.columns = self.columns or columns
        self.events += [name for name in view.facts.events if name not in self.events]
        self.rewards = sorted({*self.rewards, *source.rewards}) if view.schema.has_reward else []
        if len(self.rewards) > 1 and not self.selection.mixed_rewards:
            raise InvalidInputError(
                f"with {source.path} the export holds rewards of {len(self.rewards)} definitions "
                f"({'; '.join(self.rewards)}); choose one with --where, or pass --mixed-rewards"
            )
        records = {id(values): values for values in provenance_pieces(source)[1]}.values()
        _add_kinds(self.provenance_kinds, records)
        takes = np.unique(view.takes.of(view.read("episode", source.clips.starts))).tolist()
        _add_kinds(self.label_kinds, (view.takes.labels.get(take, {}) for take in takes))
        self.label_kinds.pop("discard", None)
        if source.start and source.evicted:
            _log.warning(
                "%s evicted %d steps since the last export; export more often",
                *(source.path, source.evicted),
            )
        self.buffers[source.number : source.number + 1] = [
            {
                "id": source.id,
                "path": str(source.path),
                "snapshot": source.snapshot_info,
                "definitions": definitions,
                "provenance": _first_distinct(records),
                "cursor": source.stop._asdict(),
            }
        ]
        self.members.append(
            Member(str(source.path), source.number, source.start, source.stop, source.clips.size)
        )

    def _check_fits(self, source: Source, columns: object, definitions: object) -> None:
        if not self.buffers:
            return
        both = f"{self.buffers[0]['path']} and {source.path}"
        if changed := differences(self.columns, columns):
            raise InvalidInputError(f"{both} have different columns: {'; '.join(changed)}")
        for other in {
            repr(each["definitions"].get("found")): each for each in self.buffers
        }.values():
            theirs = Schema.parse(**self.columns, definitions=other["definitions"])
            if reason := clash(theirs, source.view.schema, theirs.values):
                raise InvalidInputError(f"{other['path']} and {source.path} differ: {reason}")
        # Not an error, because each robot of a fleet may have its own topic names.
        if changed := differences(self.buffers[0]["definitions"], definitions):
            _log.warning("%s define their values differently: %s", both, changed[0])


def _check_no_label(selection: Selection, source: Source) -> None:
    for text in selection.where:
        key = Key.parse(text)
        if key.in_labels and (not key.in_provenance or key.name in source.view.takes.keys):
            raise InvalidInputError(
                f"--append passes each step once, so it would miss takes that get the label "
                f"{key.name!r} later; export anew with --overwrite"
            )


def _add_kinds(known: dict[str, list[str]], records: Iterable[Mapping[str, Any]]) -> None:
    for values in records:
        for key, value in values.items():
            if kind_of(value) not in (kinds := known.setdefault(key, [])):
                kinds.append(kind_of(value))


def provenance_pieces(source: Source) -> tuple[Runs, list[Mapping[str, Any]]]:
    """The exported runs, cut wherever provenance changes, and the provenance of each.

    Unlike in other `Runs`, one run may end where the next one starts.
    """
    clips, records = source.clips, source.view.facts.provenance
    changes = np.array([record.row for record in records], np.int64)
    inner = np.unique(changes[clips.contains(changes) & clips.contains(changes - 1)])
    pieces = Runs(np.sort(np.concatenate((clips.edges, inner, inner))))
    source.view.check(pieces.starts, 0, 0)
    return pieces, [records[at].values for at in source.view.read("provenance", pieces.starts)]


def _first_distinct(records: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    described: dict[str, Mapping[str, Any]] = {}
    room = _MAX_DESCRIBED_BYTES
    for values in records:
        if (text := json.dumps(values)) not in described:
            room -= len(text)
            if room < 0 or len(described) == _MAX_DESCRIBED_RECORDS:
                break
            described[text] = values
    return list(described.values())
