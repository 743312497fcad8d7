"""The buffers that learners may name. Each is opened when it is first asked for."""

from collections.abc import Mapping
from contextlib import suppress

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import NotFoundError, NotReadyError, ReplayBufferError
from replay_buffer_ros.nodes.runtime import LIVE
from replay_buffer_ros.store import ReplayBuffer


class ServedBuffers:
    def __init__(self, paths: Mapping[str, str], recorded_at_start: int = 0) -> None:
        self._paths, self._recorded_at_start = paths, recorded_at_start
        self._opened: dict[str, ReplayBuffer] = {}

    def open(self, label: str) -> ReplayBuffer:
        """A label is a buffer's name, perhaps with `@` and a snapshot's."""
        name, _, snapshot = label.partition("@")
        check_choice("buffer", name, self._paths)
        if name not in self._opened:
            try:
                self._opened[name] = ReplayBuffer.open(self._paths[name])
            except NotFoundError as error:
                cause = "no step has been recorded yet" if name == LIVE else str(error)
                raise NotReadyError(f"the buffer holds 0 transitions: {cause}") from None
            if name == LIVE:  # `updates_per_step` counts the steps of this run
                self._opened[name].recorded_at_open = self._recorded_at_start
        buffer = self._opened[name]
        return ReplayBuffer.open(buffer.path, snapshot=snapshot) if snapshot else buffer

    def let_go(self) -> None:
        """Of evicted chunks, which would stay on the disk for as long as they are mapped."""
        for buffer in self._opened.values():
            with suppress(ReplayBufferError, OSError):  # reported with the next request
                buffer.view()
