"""Pair the messages between two moments into a step, or say why they cannot be paired."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.label import label_of
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST
from replay_buffer_ros.steps.tracks import (
    CommandTrack,
    EndTrack,
    FlagTrack,
    OutcomeTrack,
    ReadingTrack,
    RewardTrack,
    Track,
)
from replay_buffer_ros.store import Array


@dataclass(slots=True, eq=False)
class Moment:
    """What the robot saw at the boundary between two steps."""

    time: int
    key: Key  # messages up to this one came before the boundary
    observation: dict[str, Array]
    messages: list[Message]  # that the observation was read from


@dataclass(slots=True)
class Step:
    start: Moment
    end: Moment
    action: Array
    reward: float | None
    events: dict[str, bool]
    terminated: bool
    truncated: bool
    proposal: Array | None
    labels: Mapping[str, Any]


class Sink(Protocol):
    def step(self, step: Step) -> bool:
        """Take a step. Return True if it ends the episode and a reset is to follow."""

    def drop(self, reason: str, detail: str, steps: int = 1) -> None: ...

    def events_without_step(self, names: Iterable[str]) -> None: ...

    def mark(self, event: str) -> None:
        """Flag the newest step."""

    def start_episode(self, time: int) -> None:
        """Record the steps that begin from `time` on, if episodes start by hand."""


Cuts = Mapping[OutcomeTrack, list[Message]]


class StepBuilder:
    """Holds the tracks. Whoever decides where steps end calls `close` at each boundary."""

    def __init__(self, config: Config, sink: Sink) -> None:
        self.sink = sink
        self.start: Moment | None = None
        self.after_reset = False  # the last boundary ended an episode
        self._free_running = config.trigger is None
        self._unanswered_final = False
        self._unobserved: UnusableError | None = None  # why the last boundary has no observation
        period = config.step.period_ns
        self.observation = {
            name: [ReadingTrack(f"observation {name!r}", part, period) for part in parts]
            for name, parts in config.observation.items()
        }
        self.readings = [track for tracks in self.observation.values() for track in tracks]
        self.action = [CommandTrack("action", part) for part in config.action]
        reward, episode, human = config.reward, config.episode, config.intervention
        self.reward = RewardTrack(reward, reward.topic) if reward and reward.topic else None
        self._events = {
            name: FlagTrack(f"event {name!r}", event.topic, event, event.hold)
            for name, event in config.events.items()
            if event.topic
        }
        self._episode_levels = list(self._events.values())
        if human:  # who is in control outlasts an episode
            hold = np.inf if human.control.hold is None else human.control.hold
            self._events["intervention"] = FlagTrack(
                "control", human.control.topic, human.control, hold
            )
        self._proposal = [
            CommandTrack("proposal", part) for part in (human and human.proposal) or ()
        ]
        self.ends = {
            name: EndTrack(name, flag)
            for name, flag in (("terminated", episode.terminated), ("truncated", episode.truncated))
            if flag
        }
        self.commands = [*self.action, *self._proposal]
        self.flags = [*self._events.values(), *self.ends.values()]
        self.outcomes: list[OutcomeTrack] = [*filter(None, [self.reward]), *self.flags]
        self.tracks: list[Track] = [*self.readings, *self.commands, *self.outcomes]
        self.terminate_at: int | None = None
        self._labels: dict[str, Any] = {}
        self._label_changes: deque[tuple[Key, dict[str, Any]]] = deque()

    @property
    def extractors(self) -> dict[str, list[Extractor]]:
        """By the column that they fill."""
        columns: dict[str, Any] = {f"observation/{n}": t for n, t in self.observation.items()}
        columns |= {"action": self.action, "extra/proposed_action": self._proposal}
        return {name: [track.extract for track in tracks] for name, tracks in columns.items()}

    def label(self, key: Key, changes: dict[str, Any]) -> None:
        self._label_changes.append((key, changes))

    def label_from(self, name: str, message: Message) -> None:
        try:
            self.label(message.key, {name: label_of(message)})
        except UnusableError as error:
            self.label(message.key, {name: None})  # the old value has been superseded
            self.sink.drop("bad label", str(error), 0)

    def _labels_at(self, key: Key) -> dict[str, Any]:
        while self._label_changes and self._label_changes[0][0] <= key:
            self._labels = self._labels | self._label_changes.popleft()[1]
        return self._labels

    def close(
        self, time: int, key: Key, cuts: Cuts, until: Callable[[ReadingTrack], Key], answered: bool
    ) -> None:
        """End the present step at a boundary, and begin the next one there if that can be.

        `cuts` has the step's rewards and flags, `until` each observation's last usable message,
        and `answered` whether an action has followed the boundary yet.
        """
        start, self.start = self.start, None
        since = time if start is None else start.time
        problems: list[UnusableError] = []
        flags = {
            track: _attempt(problems, track.is_set, cuts[track], since, self._free_running)
            for track in self.flags
        }
        self._report_cut_presses()
        events = {name: bool(flags[track]) for name, track in self._events.items()}
        ends = {name: bool(flags[track]) for name, track in self.ends.items()}
        if self.terminate_at is not None and self.terminate_at <= time:
            ends["terminated"], self.terminate_at = start is not None, None
        end = _attempt(problems, self._observe, time, key, until)
        step = None
        if start is not None and end is not None and not problems:
            step = _attempt(problems, self._pair, start, end, cuts, events, ends)
        finished = any(ends.values())
        if step is not None:
            finished |= self.sink.step(step)
        else:
            # A bad observation costs two steps: the one it ends and the one it starts.
            if problem := problems[0] if problems else self._unobserved:
                lost = start is not None or self._unobserved is not None
                self.sink.drop(problem.reason, str(problem), int(lost))
            self.sink.events_without_step(name for name, is_set in events.items() if is_set)
            self._labels_at(key)
        running = (start is not None or self._unobserved is not None) and not finished
        self._unobserved = problems[-1] if running and end is None else None
        if start is not None:
            self._unanswered_final = finished and not answered
        self.after_reset = finished or (self.after_reset and end is None)
        if finished:
            self.forget(key)
        else:
            self.start = end
            for command in self.commands:
                command.pass_time(key)

    def _report_cut_presses(self) -> None:
        for track in self._events.values():
            if track.cut_short is not None:
                detail = (
                    f"{track.label}: {track.topic} publishes on change, so its first press, of "
                    f"{track.cut_short / 1e9:.1f} s, is flagged too briefly; set `hold: .inf`"
                )
                self.sink.drop("first press", detail, 0)
                track.cut_short = None

    def _observe(self, time: int, key: Key, until: Callable[[ReadingTrack], Key]) -> Moment:
        moment = Moment(time, key, {}, [])
        for name, tracks in self.observation.items():
            read = [track.read(time, until(track)) for track in tracks]
            moment.messages += [message for message, _ in read]
            moment.observation[name] = _joined([value for _, value in read])
        return moment

    def _pair(
        self, start: Moment, end: Moment, cuts: Cuts, events: dict[str, bool], ends: dict[str, bool]
    ) -> Step:
        for track in (*self.action, *self.outcomes):
            if track.blind(start.time, end.time):
                raise UnusableError(f"{track.label}: {track.topic} lost messages", "lost message")
        seen = max(message.key for message in start.messages)
        if not self._free_running:
            seen = start.key
        # A command at the very time of a grid's tick belongs to the next step.
        window = (seen, start.key, (end.time, -1) if self._free_running else end.key)
        # A policy that also answers the final state may do so only after the reset state.
        late = self._unanswered_final and not self._free_running
        answers = [track.answer(*window, late) for track in self.action]
        proposals = [_attempt([], track.answer, *window, late) for track in self._proposal]
        known = [proposal[1] for proposal in proposals if proposal is not None]
        return Step(
            start,
            end,
            _joined([value for _, value in answers]),
            self.reward.total(cuts[self.reward]) if self.reward else None,
            events,
            ends.get("terminated", False),
            ends.get("truncated", False),
            _joined(known) if known and len(known) == len(proposals) else None,
            self._labels_at(max(start.key, answers[0][0])),
        )

    def forget(self, key: Key) -> None:
        """Carry no observation, held action or level past the end of an episode."""
        self.start = None
        for track in self.readings:
            track.forget(key)
        for command in self.commands:
            command.forget(key)
        for level in self._episode_levels:
            level.forget()
        if self.reward:
            self.reward.held = None

    def idle_until(self, time: int) -> None:
        """Use up the messages that no step will hold, still protecting the lead-up to an event."""
        key = (time, LAST)
        for reading in self.readings:
            reading.pass_time(key)
        for command in self.commands:
            command.pass_time(key)
        taken = {track: track.take(key) for track in self.outcomes}
        self._labels_at(key)
        if any(taken[track] for track in self._events.values()):
            self.sink.events_without_step(
                name
                for name, track in self._events.items()
                if _attempt([], track.is_set, taken[track], time, self._free_running)
            )

    def reset(self) -> None:
        self.idle_until(LAST)
        self.forget((LAST, LAST))
        for track in self.tracks:
            track.reset()
        self.after_reset, self.terminate_at, self._unobserved = False, None, None


def _joined(parts: list[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate([part.ravel() for part in parts])


def _attempt(problems: list[UnusableError], function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except UnusableError as error:
        problems.append(error)
        return None
