"""An operator's calls, while RobotEnv runs the episodes."""

import time
from concurrent.futures import Future
from typing import Any

from replay_buffer_ros.errors import NotReadyError
from replay_buffer_ros.nodes.env.courier import Courier
from replay_buffer_ros.nodes.env.senses import Senses
from replay_buffer_ros.nodes.operator import Reply, episode_handlers, offer
from replay_buffer_ros.steps.items import VERDICTS, Control, Verb

_PATIENCE_S = 5


class Calls:
    """During an episode a call waits for the step in progress. All of this runs under the lock."""

    def __init__(self, node: Any, server: str, senses: Senses, courier: Courier | None) -> None:
        self.is_paused = self.is_started = False
        self.has_take = False  # whether the newest episode has a step to label
        self._length = 0
        self._senses, self._courier = senses, courier
        self._waiting: list[Control] = []
        offer(node, server, episode_handlers(self._call))

    def _call(self, verb: Verb, event: str) -> Reply:
        with self._senses.lock:
            self.is_paused = verb == "pause" or (self.is_paused and verb != "resume")
            self.is_started |= verb == "start"
            if verb == "resume":
                return "episodes go on"
            call = Control(time.monotonic_ns(), verb, event)
            self._waiting.append(call)
            if self._senses.steps.start is None:
                self.end_episode()
            return call.reply

    def take(self) -> list[Control]:
        calls, self._waiting = self._waiting, []
        return calls

    def confirm_pauses(self) -> None:
        for call in [each for each in self._waiting if each.verb == "pause"]:
            self._waiting.remove(call)
            call.reply.set_result(self._done(call))

    def expire(self) -> None:
        while self._waiting and time.monotonic_ns() - self._waiting[0].time > _PATIENCE_S * 1e9:
            refusal = NotReadyError(f"the policy has made no step for {_PATIENCE_S} s")
            self._waiting.pop(0).reply.set_exception(refusal)

    def with_step(self, calls: list[Control], **parcel: Any) -> None:
        """Pass on a step that has obeyed the calls. Their replies follow once it is stored."""
        self._length = self._length * self.has_take + 1
        self.has_take = True
        discards = [each for each in calls if each.verb == "discard"]
        self._waiting += discards
        replies = [(each.reply, self._done(each)) for each in calls if each not in discards]
        self._put(replies, **parcel)

    def end_episode(
        self, calls: list[Control] | None = None, protect: list[str] | None = None
    ) -> None:
        """No step will take these calls, so they can at most label the take that is over."""
        labels: dict[str, Any] = {}
        replies, protect = [], protect or []
        for call in (*(calls or ()), *self.take()):
            if call.verb in ("start", "pause"):
                replies.append((call.reply, self._done(call)))
            elif not self.has_take or (call.verb in ("end", "terminate") and not call.event):
                call.reply.set_exception(
                    NotReadyError("no episode is open, or its step was dropped")
                )
            elif call.verb == "terminate":
                labels["success"] = bool(VERDICTS.index(call.event))
                replies.append((call.reply, "the take had ended, so it gets a label and no reward"))
            else:
                labels |= {"discard": True} if call.verb == "discard" else {}
                protect += [call.event] * (call.verb == "mark")
                replies.append((call.reply, self._done(call)))
        self._put(replies, labels=labels, protect=protect if self.has_take else [])

    def _put(self, replies: list[tuple[Future[str], str]], **parcel: Any) -> None:
        if self._courier is not None:
            self._courier.put(replies, **parcel)
            return
        for reply, text in replies:
            reply.set_result(text)

    def _done(self, call: Control) -> str:
        """The length shows an operator who was too late that the call went to the next take."""
        take = f"the take of {self._length:,} steps"
        return {
            "start": "a new episode starts",
            "pause": "paused",
            "end": f"{take} is truncated",
            "terminate": f"{take} has ended",
            "discard": f"{take} will not be sampled or exported",
            "mark": f"marked {call.event!r}",
        }[call.verb]
