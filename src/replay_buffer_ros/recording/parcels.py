"""Finished steps, and what happens between them, on their way from RobotEnv to the recorder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from replay_buffer_ros.recording.columns import Found, Row
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.store import Array, Camera, Frame

_PLAIN = ("start_ns", "end_ns", "reward", "terminated", "truncated", "events", "labels", "success")


@dataclass
class Parcel:
    """A step, or with no `row` the end of an episode. Storing one of those twice does no harm."""

    number: int  # of the run's steps before it
    row: Row | None = None
    new_episode: bool = False
    labels: dict[str, Any] = field(default_factory=dict)  # for the newest take
    protect: list[str] = field(default_factory=list)  # events that no stored step has

    def store(self, target: TargetBuffer, new_episode: bool) -> None:
        if self.row is not None:
            target.write(self.row, new_episode, new_episode)
            return
        for event in self.protect:
            target.protect(event)
        target.end_episode()
        if self.labels and target.buffer is not None:
            target.buffer.label(target.buffer.view().episodes - 1, **self.labels)


def pack(parcels: Sequence[Parcel], whole: bool) -> tuple[list[dict[str, Any]], dict[str, Array]]:
    """Return JSON and arrays. A step's first observation goes along only if it may be needed."""
    described: list[dict[str, Any]] = []
    arrays: dict[str, Array] = {}
    for at, parcel in enumerate(parcels):
        described.append({key: value for key, value in vars(parcel).items() if key != "row"})
        if (row := parcel.row) is None:
            continue
        described[-1]["row"] = {key: getattr(row, key) for key in _PLAIN}
        values: dict[str, Any] = {"action": row.action, "proposal": row.proposal}
        values |= {f"next/{name}": each for name, each in row.next_observation.items()}
        if whole or parcel.new_episode:
            values |= {f"first/{name}": each for name, each in row.observation.items()}
        whole = False
        for name, each in values.items():
            if each is not None:
                is_frame = isinstance(each, Frame)
                arrays[f"{at}/{name}"] = np.frombuffer(each.wait(), np.uint8) if is_frame else each
    return described, arrays


def unpack(
    described: Sequence[Mapping[str, Any]], arrays: Mapping[str, Array], found: Found
) -> list[Parcel]:
    parcels = []
    for at, each in enumerate(described):
        parcels.append(parcel := Parcel(**each))
        if parcel.row is not None:
            first, following = (
                _observation(f"{at}/{s}/", arrays, found) for s in ("first", "next")
            )
            parcel.row = Row(
                observation=first, next_observation=following, action=arrays[f"{at}/action"],
                proposal=arrays.get(f"{at}/proposal"), **each["row"],
            )  # fmt: skip
    return parcels


def _observation(
    prefix: str, arrays: Mapping[str, Array], found: Found
) -> dict[str, Array | Frame]:
    observation: dict[str, Array | Frame] = {}
    for column, (part, *_) in found.items():
        name = column.removeprefix("observation/")
        if name == column or (value := arrays.get(prefix + name)) is None:
            continue
        observation[name] = value
        if part.get("store", "raw") != "raw":
            camera = Camera(part["shape"], part["store"], part["dtype"])
            observation[name] = camera.checked(f"observation {name!r}", value.tobytes())
    return observation
