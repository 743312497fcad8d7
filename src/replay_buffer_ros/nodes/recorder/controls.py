"""The services through which a person runs episodes, marks events and takes snapshots."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from std_srvs.srv import Trigger

from replay_buffer_ros.checks import check_count, check_name
from replay_buffer_ros.errors import InvalidInputError, NotReadyError
from replay_buffer_ros.nodes.interfaces import Label as LabelTakes
from replay_buffer_ros.nodes.interfaces import Named, SetProvenance
from replay_buffer_ros.nodes.operator import Handlers, Reply, episode_handlers, offer
from replay_buffer_ros.recording.recorder import Recorder
from replay_buffer_ros.steps.arrival import Arrivals
from replay_buffer_ros.steps.items import Control, Label, Verb
from replay_buffer_ros.store import ReplayBuffer, label_by_text

_MAX_VALUE_LENGTH = 1000
_MAX_LABELS = 64  # so that together they fit in a journal record
_STANDSTILL_S = 1  # of a simulated or header clock, after which a call waits no more
_MARK_S = 2
_LONGEST_S = 8  # longer than any wait for a message


@dataclass
class _Waiting:
    call: Control
    reply: Future[str]
    since: float
    is_confirming: bool = False


class ControlServices:
    """A call takes effect in step with the messages, and is answered once that is on the disk."""

    def __init__(
        self,
        node: Any,
        recorder: Recorder,
        arrivals: Arrivals,
        status: Callable[[], dict[str, Any]],
    ) -> None:
        self._recorder = recorder
        self._arrivals = arrivals
        self._snapshots, self._commits = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._labels: frozenset[str] = frozenset()
        self._waiting: list[_Waiting] = []
        self._clock = (0, time.monotonic())  # the steps' time, and when it last moved
        handlers: Handlers = {
            "status": (Trigger, lambda _: json.dumps(status())),
            "label": (LabelTakes, self._label),
            "set_provenance": (SetProvenance, self._set_provenance),
            "snapshot": (Named, self._snapshot),
        }
        is_ours = recorder.config.step.by != "env"
        offer(node, "~", handlers | (episode_handlers(self._call) if is_ours else {}))

    def close(self) -> None:
        self._snapshots.shutdown()
        self._commits.shutdown()

    def _send(self, verb: Verb, event: str = "") -> Future[str]:
        self._arrivals.push(call := Control(time.time_ns(), verb, event))
        self._waiting.append(waiting := _Waiting(call, Future(), time.monotonic()))
        return waiting.reply

    def watch(self) -> None:
        """Pass on the replies, and see that no call waits for a clock or a step without end."""
        now, steps_time = time.monotonic(), self._recorder.timeline.now[0]
        if steps_time != self._clock[0]:
            self._clock = (steps_time, now)
        stands = (
            self._recorder.config.step.clock != "source" and now - self._clock[1] > _STANDSTILL_S
        )
        for each in self._waiting:
            waited, outcome = now - each.since, each.call.reply
            if outcome.done():
                self._commits.submit(self._confirm, outcome, each.reply)
                each.is_confirming = True
                continue
            if waited > _MARK_S:
                self._recorder.episodes.answer_marks()
            if not outcome.done() and waited > (_STANDSTILL_S if stands else _LONGEST_S):
                self._settle()
        self._waiting = [each for each in self._waiting if not each.is_confirming]

    def _settle(self) -> None:
        self._arrivals.flush(time.time_ns())
        self._recorder.input.settle()

    def _confirm(self, outcome: Future[str], reply: Future[str]) -> None:
        try:
            message = outcome.result()
            if self._recorder.buffer is not None:
                self._recorder.buffer.commit()
        except Exception as error:
            reply.set_exception(error)
        else:
            reply.set_result(message)

    def _buffer(self) -> ReplayBuffer:
        if self._recorder.buffer is None:
            raise NotReadyError("no step has been recorded yet")
        return self._recorder.buffer

    def _call(self, verb: Verb, event: str) -> Reply:
        episodes, buffer = self._recorder.episodes, self._recorder.buffer
        is_paused = episodes.paused or any(each.call.verb == "pause" for each in self._waiting)
        if verb == "resume" and not is_paused:
            return "waiting for start_episode" if episodes.awaiting_start else "recording"
        if event and buffer is not None:  # a refusal now is better than a lost mark
            buffer.declare_events([event])
        return self._send(verb, event)

    def _label(self, request: Any) -> Reply:
        pairs = [text.partition("=") for text in request.labels]
        for name in (name for name, equals, _ in pairs if not equals):
            raise InvalidInputError(f"{name!r} is not NAME=VALUE")
        buffer, values = self._buffer(), [(name, value) for name, _, value in pairs]
        self._commits.submit(buffer.commit)  # or a power loss could take the episode from its label
        return self._commits.submit(label_by_text, buffer, request.episodes, values)

    def _set_provenance(self, request: Any) -> str:
        key = check_name("provenance", request.key)
        if key in ("reward_definition", "source_hash", "pairing"):
            raise InvalidInputError(f"{key} is set by the recorder")
        check_count("the value's length", len(request.value), most=_MAX_VALUE_LENGTH)
        labels = (self._labels | {key}) if request.value else (self._labels - {key})
        check_count("the number of labels", len(labels), most=_MAX_LABELS)
        self._labels = labels
        self._arrivals.push(Label(time.time_ns(), key, request.value or None))
        return f"{key} is set for this run's steps from now on"

    def _snapshot(self, request: Any) -> Reply:
        buffer = self._buffer()
        return self._snapshots.submit(lambda: json.dumps(buffer.snapshot(request.name)))
