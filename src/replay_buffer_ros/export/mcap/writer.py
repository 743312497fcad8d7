"""Lay the steps out in time, and write their messages in that order."""

import json
import re
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
from mcap.writer import Writer

from replay_buffer_ros import __version__
from replay_buffer_ros.errors import InvalidInputError
from replay_buffer_ros.export.destination import Destination
from replay_buffer_ros.export.mcap.messages import column_messages, message, number, types
from replay_buffer_ros.export.plan import METADATA_KEY, Plan
from replay_buffer_ros.export.progress import progress_bar
from replay_buffer_ros.export.selection import Selection
from replay_buffer_ros.export.source import Buffers, Source
from replay_buffer_ros.paths import PathLike
from replay_buffer_ros.store import TERMINATED, TRUNCATED, Array, Rows

# Never the recorded topics: playing the file must not command a robot.
_NAMESPACE = "/replay/"
_GAP_NS = 10**9
_LATEST_NS = (2**31 - 10**8) * 10**9  # with room to spare in a stamp's 32 bits
_BLOCK_ROWS = 1024

type _Entry = tuple[int, str, Any]  # time, name and message


def export_mcap(
    buffers: Buffers,
    out: PathLike,
    selection: Selection | None = None,
    *,
    snapshot: str | None = None,
    overwrite: bool = False,
    progress: bool = False,
) -> int:
    """Write the transitions as messages, and return their number. See `export_parquet`."""
    plan = Plan(selection or Selection())
    if plan.selection.validation:
        raise InvalidInputError("an MCAP file is for watching, and has no --validation split")
    with Destination(out, overwrite) as destination:
        destination.check_file()
        sources = [source for source in plan.survey(buffers, snapshot) if source.clips]
        with (
            destination.new_file() as partial,
            destination.filesystem.open_output_stream(partial, compression=None) as stream,
            progress_bar(plan.size, progress) as bar,
        ):
            bag, clock = _Bag(stream, plan), _Clock()
            for source in sources:
                for block in source.blocks(source.clips):
                    for rows in np.split(block, range(_BLOCK_ROWS, len(block), _BLOCK_ROWS)):
                        for entry in sorted(_entries(source, rows, clock), key=itemgetter(0)):
                            bag.add(*entry)
                        bar.update(len(rows))
            bag.finish()
    return plan.size


class _Clock:
    """Time runs as it did within a clip. The next one follows a second later, whenever it was."""

    def __init__(self) -> None:
        self._now: int | None = None

    def steps(self, starts: Array, ends: Array, opens: Array) -> tuple[Array, Array]:
        if self._now is None:
            self._now = (starts.item(0) if 0 <= starts[0] < _LATEST_NS else 0) - _GAP_NS
        lengths = np.maximum(ends - starts, 0)
        times = self._now + np.cumsum(lengths + opens * _GAP_NS)
        if not 0 <= times.min() <= times.max() < 2**31 * 10**9:
            raise InvalidInputError("the stamps span more time than ROS messages can hold")
        self._now = times.item(-1)
        return times - lengths, times


def _entries(source: Source, rows: Rows, clock: _Clock) -> Iterator[_Entry]:
    """At one time, what a step led to comes before the next step's action."""
    view = source.view
    opens, stamps = ~source.clips.contains(rows - 1), view.read("stamp_ns", rows)
    starts, ends = clock.steps(view.read("stamp_ns", rows - 1), stamps, opens)
    for row, time in zip(rows[opens].tolist(), starts[opens].tolist(), strict=True):
        yield time, "episode", message("std_msgs/String", _about(source, row))
    flags, events = view.flags(rows), view.events(rows)
    outcomes = {
        "stamp_ns": stamps,
        "terminated": flags & TERMINATED != 0,
        "truncated": flags & TRUNCATED != 0,
        **{f"event/{name}": events >> bit & 1 != 0 for bit, name in enumerate(view.facts.events)},
    }
    for name, values in outcomes.items():
        yield from zip(ends.tolist(), [name] * len(rows), map(number, values), strict=True)
    seen = np.append(rows[opens] - 1, rows), np.append(starts[opens], ends)
    for column in sorted(view.schema.values, key=lambda each: each == "action"):
        at, times = seen if column.startswith("observation/") else (rows, ends)
        listed = (starts if column == "action" else times).tolist()
        for suffix, messages in column_messages(view, column, at, listed):
            yield from zip(listed, [column + suffix] * len(at), messages, strict=True)


def _about(source: Source, row: int) -> str:
    view = source.view
    episode, step, record = (
        view.read(column, np.array([row])).item() for column in ("episode", "step", "provenance")
    )
    labels = view.takes.labels.get(view.takes.of(np.array([episode])).item(), {})
    about = {"buffer": source.number, "episode": episode, "step": step, "labels": dict(labels)}
    return json.dumps(about | {"provenance": dict(view.facts.provenance_record(record).values)})


class _Bag:
    def __init__(self, stream: Any, plan: Plan) -> None:
        self._writer = Writer(stream)
        self._writer.start("ros2", f"replay-buffer {__version__}")
        self._writer.add_metadata(METADATA_KEY, {"json": json.dumps(plan.description())})
        self.finish: Callable[[], None] = self._writer.finish
        self._schemas: dict[str, int] = {}
        self._channels: dict[tuple[str, str], int] = {}
        self._names: dict[str, str] = {}

    def add(self, time: int, name: str, content: Any) -> None:
        kind = content.__msgtype__
        if (name, kind) not in self._channels:
            self._channels[name, kind] = self._channel(name, kind)
        data = bytes(types().serialize_cdr(content, kind))
        self._writer.add_message(self._channels[name, kind], time, data, time)

    def _channel(self, name: str, kind: str) -> int:
        topic = _NAMESPACE + re.sub(r"(?<=/)(?=[0-9])", "n", re.sub(r"[^A-Za-z0-9/]+", "_", name))
        if (other := self._names.setdefault(topic, name)) != name:
            raise InvalidInputError(f"{other} and {name} would both become the topic {topic}")
        if kind not in self._schemas:
            definition = types().generate_msgdef(kind, ros_version=2)[0].encode()
            self._schemas[kind] = self._writer.register_schema(kind, "ros2msg", definition)
        metadata = {"offered_qos_profiles": ""}
        return self._writer.register_channel(topic, "cdr", self._schemas[kind], metadata)
