"""A client's batches from mirrors: sampled here, with priorities and the limiter here too."""

import threading
import time
from typing import Any

from replay_buffer_ros.errors import NotReadyError
from replay_buffer_ros.nodes.mirror.fleet import Fleet
from replay_buffer_ros.nodes.mirror.following import Follower
from replay_buffer_ros.sampling.engine import Engine
from replay_buffer_ros.sampling.gather.gatherer import Batch
from replay_buffer_ros.sampling.options import Options
from replay_buffer_ros.store import Array, ReplayBuffer, Rows, metadata

_LOOK_S = 0.25


class FromMirrors:
    def __init__(self, fleet: Fleet, options: Options, name: str | None, timeout: float) -> None:
        self._fleet, self._options, self._name = fleet, options, name
        self._buffers: dict[Follower, ReplayBuffer] = {}
        self._engine: Engine | None = None
        self._lock = threading.Lock()
        self._next_look, self._patient_until = 0.0, time.monotonic() + timeout / 2

    def _ready(self) -> Engine:
        if self._engine is None or time.monotonic() > self._next_look:
            self._look()
        assert self._engine is not None
        return self._engine

    def _look(self) -> None:
        """Take in the robots that have come since."""
        fleet = self._fleet
        for follower in fleet.followers if self._engine is None else ():
            follower.has_settled.wait(max(self._patient_until - time.monotonic(), 0))
        fleet.check()
        new = {
            each: ReplayBuffer.open(each.path)
            for each in fleet.followers
            if each not in self._buffers and (each.path / metadata.NAME).exists()
        }
        # One that has no step yet would hold up the others, if it has a share.
        buffers = self._buffers | {each: buffer for each, buffer in new.items() if len(buffer)}
        for follower, buffer in buffers.items():
            if follower.recorded_before is not None:  # as the node counts them for its own clients
                buffer.recorded_at_open = follower.recorded_before
        if not buffers:
            problems = {
                each.status()["problem"] or "no step has come yet" for each in fleet.followers
            }
            raise NotReadyError(f"the buffer holds 0 transitions: {'; '.join(sorted(problems))}")
        if len(buffers) > len(self._buffers):
            listed = [buffers.get(each) for each in fleet.members]
            if self._engine is None:
                self._engine = Engine(listed, self._options, self._name)
            else:
                self._engine.use(listed)
        self._buffers, self._next_look = buffers, time.monotonic() + _LOOK_S

    def fetch(self, batch_size: int, count: int) -> Batch:
        with self._lock:
            return self._ready().fetch(batch_size, count)

    def statistics(self) -> Batch:
        with self._lock:
            return self._ready().statistics()

    def update_priorities(self, ids: Rows, priorities: Array) -> int:
        with self._lock:
            return self._ready().update_priorities(ids, priorities)

    def status(self) -> dict[str, Any]:
        return {"mirrors": [each.status() for each in self._fleet.followers]}

    def close(self) -> None:
        try:
            with self._lock:
                if self._engine is not None:
                    self._engine.save()
        finally:
            self._fleet.close()
            for buffer in self._buffers.values():
                buffer.close()
