"""A bag's steps in a temporary file, between being paired and being stored.

So bags are paired side by side, a bad one stores nothing, and its steps can be compared first.
"""

import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO

from replay_buffer_ros.recording.columns import Found, Row, hold_to
from replay_buffer_ros.signals.extractor import Extractor


class Tape:
    """Stands in for a `TargetBuffer`, and keeps the calls. With no file it keeps only a row."""

    buffer = None

    def __init__(self, file: BinaryIO | None, found: Found) -> None:
        self.first: Row | None = None
        self.stamps: list[int] = []
        self.extractors: Mapping[str, Sequence[Extractor]] = {}
        self._file, self._found = file, found

    def attach(self, extractors: Mapping[str, Sequence[Extractor]]) -> None:
        self.extractors = extractors
        hold_to(self._found, extractors)

    def _keep(self, *call: object) -> None:
        if self._file:
            pickle.dump(call, self._file, pickle.HIGHEST_PROTOCOL)

    def write(self, row: Row, new_episode: bool, new_take: bool) -> None:
        self.first = self.first or row
        self.stamps.append(row.end_ns)
        self._keep(
            "write", row if new_episode else row._replace(observation={}), new_episode, new_take
        )

    def end_episode(self) -> None:
        self._keep("end_episode")

    def protect(self, event: str) -> None:
        self._keep("protect", event)

    def note(self, content: Mapping[str, Any]) -> bool:
        self._keep("note", content)
        return True


def calls_on(file: BinaryIO) -> Iterator[tuple[Any, ...]]:
    """The file has no name, and only this import has written to it."""
    end, last = file.seek(0, 2), None
    file.seek(0)
    while file.tell() < end:
        name, *arguments = pickle.load(file)
        if name == "write":
            row = arguments[0]
            arguments[0] = last = (
                row._replace(observation=last.next_observation)
                if last and not row.observation
                else row
            )
        yield name, *arguments


def rows_on(file: BinaryIO) -> Iterator[Row]:
    return (call[1] for call in calls_on(file) if call[0] == "write")
