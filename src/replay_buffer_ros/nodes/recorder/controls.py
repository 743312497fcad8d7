"""The services through which a person runs episodes, marks events and takes snapshots."""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rclpy.task import Future
from std_srvs.srv import Trigger

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import InvalidInputError, NotReadyError
from replay_buffer_ros.nodes.interfaces import Named, SetProvenance, describe
from replay_buffer_ros.nodes.runtime import SERVICE_QOS
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.steps.arrival import Arrivals
from replay_buffer_ros.steps.items import Control
from replay_buffer_ros.store import ReplayBuffer

_MAX_VALUE_LENGTH = 1000


class ControlServices:
    def __init__(
        self,
        node: Any,
        recorder: Recorder,
        arrivals: Arrivals,
        catch_up: Callable[[], object],
        status: Callable[[], dict[str, Any]],
    ) -> None:
        self._node = node
        self._recorder = recorder
        self._arrivals = arrivals
        self._catch_up = catch_up
        self._snapshots = ThreadPoolExecutor(1)
        handlers: dict[str, tuple[Any, Callable[[Any], str]]] = {
            "status": (Trigger, lambda _: json.dumps(status())),
            "start_episode": (Trigger, self._start_episode),
            "end_episode": (Trigger, self._end_episode),
            "terminate_episode": (Trigger, self._terminate_episode),
            "discard_episode": (Trigger, self._discard_episode),
            "pause": (Trigger, self._pause),
            "resume": (Trigger, self._resume),
            "mark": (Named, self._mark),
            "set_provenance": (SetProvenance, self._set_provenance),
        }
        for name, (kind, handler) in handlers.items():
            node.create_service(kind, f"~/{name}", self._replying(handler), qos_profile=SERVICE_QOS)
        # In a group of its own, or the other services would wait for the snapshot too.
        group = type(node.default_callback_group)()
        node.create_service(
            Named, "~/snapshot", self._snapshot, qos_profile=SERVICE_QOS, callback_group=group
        )

    def close(self) -> None:
        self._snapshots.shutdown()

    @staticmethod
    def _replying(handler: Callable[[Any], str]) -> Callable[[Any, Any], Any]:
        def serve(request: Any, response: Any) -> Any:
            try:
                response.message, response.success = handler(request), True
            except Exception as error:  # no request may stop the recording
                response.message, response.success = describe(error), False
            return response

        return serve

    def _buffer(self) -> ReplayBuffer:
        if self._recorder.buffer is None:
            raise NotReadyError("no step has been recorded yet")
        return self._recorder.buffer

    def _settle(self) -> None:
        """Store the steps up to this call, so that it acts where the caller meant it to."""
        self._catch_up()
        self._arrivals.flush(time.time_ns())
        self._recorder.input.settle()

    def _start_episode(self, _: Any) -> str:
        self._settle()
        self._recorder.stop_episode()
        self._recorder.start_episode(0)
        return "a new episode starts" + (" after resume" if self._recorder.paused else "")

    def _end_episode(self, _: Any) -> str:
        self._settle()
        self._recorder.stop_episode()
        return "the episode is truncated"

    def _terminate_episode(self, _: Any) -> str:
        self._arrivals.push(Control(time.time_ns(), terminate=True))
        return "the step in progress ends the episode as terminated"

    def _discard_episode(self, request: Any) -> str:
        self._end_episode(request)
        return f"episode {self._buffer().discard_episode()} will not be sampled or exported"

    def _pause(self, request: Any) -> str:
        self._end_episode(request)
        self._recorder.paused = True
        return "paused"

    def _resume(self, _: Any) -> str:
        if self._recorder.paused:
            self._settle()
            self._recorder.paused = False
        return "waiting for start_episode" if self._recorder.awaiting_start else "recording"

    def _mark(self, request: Any) -> str:
        self._catch_up()
        buffer, name = self._buffer(), request.name or "mark"
        if not self._recorder.tally.steps:
            raise NotReadyError("there is no step to mark: none was recorded in this run")
        buffer.declare_events([name])
        # In step with the messages, because the newest stored step may be seconds old.
        self._arrivals.push(Control(time.time_ns(), mark=name))
        return f"marked {name!r}; the steps around it are protected"

    def _set_provenance(self, request: Any) -> str:
        key = check_name("provenance", request.key)
        if key in ("reward_definition", "source_hash"):
            raise InvalidInputError(f"{key} is set by the recorder")
        check_count("the value's length", len(request.value), most=_MAX_VALUE_LENGTH)
        self._arrivals.push(Control(time.time_ns(), labels={key: request.value or None}))
        return f"{key} is set for the steps from now on"

    async def _snapshot(self, request: Any, response: Any) -> Any:
        take = self._replying(lambda _: json.dumps(self._buffer().snapshot(request.name)))
        done = Future(executor=self._node.executor)
        job = self._snapshots.submit(take, request, response)
        job.add_done_callback(lambda _: done.set_result(None))
        await done
        return response
