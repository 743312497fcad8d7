"""rosbag2's SQLite files."""

import sqlite3
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from replay_buffer_ros.bags.storage.base import ENTRY, Channel, is_latched
from replay_buffer_ros.store import Array

_DEFINITIONS = "SELECT topic_type, encoding, encoded_message_definition FROM message_definitions"
_INDEX = "SELECT timestamp, topic_id, id, 0 FROM messages WHERE topic_id IN ({}) ORDER BY id"
# One statement for many rows, which still come one at a time and in the order of the list.
_DATA = "SELECT 0, data FROM json_each(?) AS ids CROSS JOIN messages ON messages.id = ids.value"


class SqliteFile:
    is_cut_short = False

    def __init__(self, file: Path) -> None:
        self._database = database = sqlite3.connect(
            f"{file.absolute().as_uri()}?immutable=1", uri=True
        )
        try:
            database.execute("PRAGMA mmap_size = 2147418112")  # frames come quicker
            defined = None
            with suppress(sqlite3.OperationalError):  # before Iron
                defined = {
                    kind: (form, text) for kind, form, text in database.execute(_DEFINITIONS)
                }
            self.channels = {}
            topics = database.execute("SELECT * FROM topics")
            for values in topics:
                row = dict(zip((each[0] for each in topics.description), values, strict=True))
                form, text = (defined or {}).get(row["type"], ("", ""))
                self.channels[row["id"]] = Channel(
                    row["name"], row["type"], row["serialization_format"],
                    text if form in ("ros2msg", "ros2idl") else "", form == "ros2idl",
                    is_latched(row.get("offered_qos_profiles") or ""), defined is None,
                )  # fmt: skip
        except BaseException:
            database.close()
            raise

    def index(self, channels: Collection[int]) -> Array:
        wanted = ", ".join(str(int(each)) for each in channels)
        return np.fromiter(self._database.execute(_INDEX.format(wanted)), ENTRY)

    def read(self, entries: Array) -> Iterator[tuple[int, bytes]]:
        for start in range(0, len(entries), 10_000):
            ids = str(entries["place"][start : start + 10_000].tolist())
            # Not `yield from`, which would close the cursor after its database.
            for row in self._database.execute(_DATA, (ids,)):  # noqa: UP028
                yield row

    def close(self) -> None:
        self._database.close()
