"""Hand steps to the recorder on a thread, and keep each until it is safely stored."""

import json
import threading
import time
import uuid
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import InvalidInputError, ReplayBufferError, ServiceTimeoutError
from replay_buffer_ros.nodes import interfaces
from replay_buffer_ros.nodes.service.caller import Caller
from replay_buffer_ros.recording.columns import Found
from replay_buffer_ros.recording.parcels import Parcel, pack
from replay_buffer_ros.recording.tally import Tally
from replay_buffer_ros.recording.target import TargetBuffer

_DURABLE_S = 2  # after which a stored step survives a power loss too
_CALL_S = 5
_RETRY_S = 0.1
_REQUEST_BYTES = 256 << 10
_MOST_AT_ONCE = 100

Replies = Sequence[tuple[Future[str], str]]


@dataclass
class _Sent:
    parcel: Parcel
    replies: Replies  # to give once it is durable
    since: float  # when it was made, and then when it was stored


class Courier:
    def __init__(self, caller: Caller, config: Config, tally: Tally, timeout: float) -> None:
        self._caller, self._config, self._tally = caller, config, tally
        self._config_text, self._run = json.dumps(config.stepping()), uuid.uuid4().hex
        #: The columns that the buffer has already. Otherwise set it before the first step.
        self.found: Found = json.loads(self._call(interfaces.StoreSteps.Request(), timeout).found)
        self._waiting: deque[_Sent] = deque()
        self._stored: deque[_Sent] = deque()
        self._changed = threading.Condition()
        self._steps, self._at_once = 0, 1
        self._in_step = self._closing = False
        self._problem: ReplayBufferError | None = None
        self._thread = threading.Thread(target=self._deliver, name="robot-env-steps", daemon=True)
        self._thread.start()

    def _call(self, request: Any, timeout: float) -> Any:
        request.run, request.config = self._run, self._config_text
        response = self._caller.call(interfaces.StoreSteps, "store_steps", request, timeout)
        interfaces.raise_reported(response)
        return response

    def put(self, replies: Replies = (), **content: Any) -> None:
        with self._changed:
            self._waiting.append(
                _Sent(parcel := Parcel(self._steps, **content), replies, time.monotonic())
            )
            self._steps += parcel.row is not None
            self._changed.notify_all()

    def check(self, max_outage: float) -> None:
        """Raise if no further step should be made."""
        with self._changed:
            waited = time.monotonic() - self._waiting[0].since if self._waiting else 0
            if isinstance(self._problem, InvalidInputError):
                raise InvalidInputError(f"the recorder refuses the steps: {self._problem}")
            if waited > max_outage:
                raise ServiceTimeoutError(
                    f"no step has been stored for over max_outage, {max_outage:g} s: "
                    f"{self._problem or 'the recorder does not answer'}. None is lost; "
                    "reset once the recorder is back"
                )

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if self._closing:
                    return
                batch = list(islice(self._waiting, self._at_once))
            try:
                self._accept(batch, self._call(self._request(batch), _CALL_S).stored)
            except ReplayBufferError as error:
                with self._changed:
                    self._problem, self._in_step = error, False
                    self._changed.wait_for(lambda: self._closing, _RETRY_S)

    def _request(self, batch: list[_Sent]) -> Any:
        parcels, arrays = pack([each.parcel for each in batch], whole=not self._in_step)
        tally = self._tally
        content = {
            "parcels": parcels,
            "found": self.found,
            "commit": any(each.replies for each in batch),
            "counts": {
                "dropped": {**tally.dropped},
                "problems": {**tally.problems},
                "late": tally.late_steps,
                "advice": tally.advice(5),
            },
        }
        request = interfaces.StoreSteps.Request(content=json.dumps(content))
        interfaces.fill_message(request.arrays, arrays)
        size = max(len(request.arrays.data) // len(batch), 1)
        self._at_once = min(max(_REQUEST_BYTES // size, 1), _MOST_AT_ONCE)
        return request

    def _accept(self, batch: list[_Sent], stored: int) -> None:
        now = time.monotonic()
        with self._changed:
            done = [e for e in batch if e.parcel.number + (e.parcel.row is not None) <= stored]
            for each in done:
                self._stored.append(self._waiting.popleft())
                for reply, text in each.replies:
                    reply.set_result(text)
                each.since, each.replies = now, ()
            self._problem, self._in_step = None, len(done) == len(batch)
            if stored < batch[0].parcel.number:
                self._go_back(stored, now)
            while self._stored and now - self._stored[0].since > _DURABLE_S:
                self._stored.popleft()
            self._changed.notify_all()

    def _go_back(self, stored: int, now: float) -> None:
        """The recorder has lost steps to a power loss, or it has another buffer now."""
        while self._stored and self._stored[-1].parcel.number >= stored:
            self._waiting.appendleft(self._stored.pop())
            self._waiting[0].since = now
        if (first := self._waiting[0].parcel.number) > stored:
            self._run, self._steps = uuid.uuid4().hex, self._steps - first
            for each in self._waiting:
                each.parcel.number -= first

    def close(self, timeout: float) -> None:
        """What the recorder has not taken by then is saved in a buffer of its own."""
        try:
            with self._changed:
                self._changed.wait_for(
                    lambda: not self._waiting or isinstance(self._problem, InvalidInputError),
                    timeout,
                )
        finally:
            with self._changed:
                self._closing = True
                self._changed.notify_all()
                left = [each.parcel for each in self._waiting]
            path = self._rescue(left)
        self._caller.close()
        self._thread.join()
        if path is not None:
            steps = sum(each.row is not None for each in left)
            raise ServiceTimeoutError(
                f"the recorder has not confirmed the last {steps:,} steps "
                f"({self._problem or 'it does not answer'}), so they are saved in {path}"
            )
        if labels := {key: value for each in left for key, value in each.labels.items()}:
            raise ServiceTimeoutError(
                f"the recorder has not confirmed the labels {labels} of the last take; "
                "give them with `replay-buffer label`"
            )

    def _rescue(self, parcels: list[Parcel]) -> Path | None:
        if not any(each.row for each in parcels):
            return None
        path, goes_on = Path.cwd() / f"unsent-{self._run[:8]}.zarr", False
        sized = self._config.buffer.model_construct(capacity=len(parcels))
        with closing(
            TargetBuffer(self._config.model_copy(update={"buffer": sized}), path)
        ) as target:
            target.found = self.found
            for parcel in parcels:
                parcel.store(target, parcel.new_episode or not goes_on)
                goes_on |= parcel.row is not None
        return path
