"""The mirrors of one client or command: one for each robot and buffer."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import AlreadyExistsError, InvalidInputError
from replay_buffer_ros.nodes.mirror.following import Follower
from replay_buffer_ros.nodes.runtime import LIVE
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.store import MAX_BUFFERS, MAX_CAPACITY, metadata


class Fleet:
    """`members` has a follower for each server's labels in turn. A repeated label shares one."""

    def __init__(
        self,
        root: Path,
        servers: str | Sequence[str],
        labels: Sequence[str],
        capacity: int | None,
        place: tuple[Any, ...] = (),
    ) -> None:
        is_one = isinstance(servers, str) and len(set(labels)) == 1
        pairs = [
            (s, label)
            for s in ([servers] if isinstance(servers, str) else servers)
            for label in labels
        ]
        check_count("the number of mirrors", len(pairs), 1, MAX_BUFFERS)
        capacity = (
            capacity if capacity is None else check_count("capacity", capacity, 1, MAX_CAPACITY)
        )
        paths = {pair: root if is_one else root / _name(*pair) for pair in pairs}
        if len(set(paths.values())) < len(paths):
            raise InvalidInputError(f"two of {list(servers)} would get the same directory")
        if not is_one and (root / metadata.NAME).exists():
            raise AlreadyExistsError(f"{root} holds one buffer, and several mirrors need a folder")
        followers = {}
        with ExitStack() as stack:
            for (server, label), path in paths.items():
                stack.callback((caller := Caller(server, *place)).close)
                followers[server, label] = follower = Follower(caller, label, path, capacity)
                stack.callback(follower.close)
            self._resources, self._process = stack.pop_all(), os.getpid()
        self.followers = [*followers.values()]
        self.members = [followers[pair] for pair in pairs]

    def check(self) -> None:
        for follower in self.followers:
            if follower.refusal is not None:
                raise InvalidInputError(f"cannot mirror to {follower.path}: {follower.refusal}")

    def close(self) -> None:
        if os.getpid() == self._process:  # a forked child has none of the threads
            self._resources.close()


def _name(server: str, label: str) -> str:
    """Such as arm1.replay_buffer.zarr."""
    parts = [*server.strip("/").split("/"), *([] if label == LIVE else label.split("@"))]
    return ".".join([*(check_name("a server's or buffer's", each) for each in parts), "zarr"])
