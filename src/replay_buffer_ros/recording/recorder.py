"""Finish each step (computed events, reward, episode rules) and store it."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from replay_buffer_ros.config.expression import Expression, StepFunction, load_function
from replay_buffer_ros.config.models import Config
from replay_buffer_ros.errors import (
    DiskFullError,
    InvalidInputError,
    ReplayBufferError,
    UnusableError,
)
from replay_buffer_ros.recording.tally import Tally
from replay_buffer_ros.recording.target import TargetBuffer
from replay_buffer_ros.steps.assembler import Assembler
from replay_buffer_ros.steps.builder import Moment, Step
from replay_buffer_ros.steps.clocks import with_clock
from replay_buffer_ros.steps.items import LAST
from replay_buffer_ros.steps.lookahead import Lookahead
from replay_buffer_ros.steps.questions import open_questions
from replay_buffer_ros.store import ReplayBuffer


class Recorder:
    """Feed `input` with time-ordered messages. With no destination it only counts."""

    def __init__(
        self, config: Config, destination: TargetBuffer | None, warn: Callable[[str], None]
    ) -> None:
        self.config = config
        self.destination = destination
        self.tally = Tally(warn)
        self.paused = False
        self.disk_full = False
        #: Steps to leave out because an earlier, interrupted import stored them.
        self.skip = 0
        self.first_step: Step | None = None
        self._warn = warn
        self._events = {
            name: self._function(event.when, event.function)
            for name, event in config.computed_events.items()
        }
        reward = config.reward
        computed = reward is not None and reward.topic is None
        self._reward = (
            self._function(reward.expression, reward.function) if reward and computed else None
        )
        self.manual = config.episode.start == "manual" or config.episode.start_topic is not None
        self._record_from = LAST if self.manual else 0
        self._last: Moment | None = None
        self._episode_steps = 0
        self._set_events: set[str] = set()
        self._ended_by: set[str] = set()
        self._labels: Mapping[str, Any] = {}
        self._noted: Counter[str] = Counter()
        self._stored_any = False
        self._resumed = False
        self.assembler = Assembler(config, self)
        if destination is not None:
            destination.attach(self.assembler.builder.extractors)
        questions = open_questions(self.assembler.builder, lockstep=config.step.rate is None)
        self.input = Lookahead(with_clock(config, self.assembler, self), questions)

    def _function(self, expression: str | None, reference: str | None) -> StepFunction:
        if expression is None:
            return load_function(reference or "")
        return Expression(expression, self.config.observation, self.config.event_names)

    @property
    def buffer(self) -> ReplayBuffer | None:
        return self.destination.buffer if self.destination else None

    @property
    def awaiting_start(self) -> bool:
        return self._record_from == LAST

    def start_episode(self, time: int) -> None:
        self._record_from = min(self._record_from, time)

    def stop_episode(self) -> None:
        """The next step starts a new episode, at once or after `start_episode`."""
        self._break()
        self._record_from = LAST if self.manual else 0

    def _break(self) -> None:
        self._last = None
        if self.buffer is not None:
            self.buffer.end_episode()

    def drop(self, reason: str, detail: str, steps: int = 1) -> None:
        if self.paused or self.awaiting_start:
            reason = "paused" if steps else reason
        self.tally.count_drop(reason, detail, steps)
        if steps:
            self._break()

    def events_without_step(self, names: Iterable[str]) -> None:
        now_set = set(names)
        rising, self._set_events = now_set - self._set_events, now_set
        buffer = self.buffer
        if buffer is not None and self._stored_any and not self.paused:
            protected = buffer.settings.rare.events
            for name in sorted(rising if protected is None else rising.intersection(protected)):
                with suppress(DiskFullError):
                    buffer.mark(name, flag=False)

    def mark(self, event: str) -> None:
        try:
            if self.buffer is not None:
                self.buffer.mark(event)
        except ReplayBufferError as error:  # no request may stop the recording
            self._warn(f"the mark {event!r} was not stored: {error}")

    def step(self, step: Step) -> bool:
        if self.paused or step.start.time < self._record_from:
            self.drop("paused", "paused" if self.paused else "waiting for start_episode")
            return False
        try:
            self._compute(step)
        except UnusableError as error:
            return self._fail(step, error.reason, str(error))
        rules, events = self.config.episode, {name for name, on in step.events.items() if on}
        self._ended_by &= events
        if self._ended_by:  # or a held bumper would make an episode of every step
            self.drop("paused", f"waiting for {min(self._ended_by)} to clear")
            return False
        continues = step.start is self._last
        self._episode_steps = self._episode_steps + 1 if continues else 1
        ending = events.intersection([*rules.terminate_on, *rules.truncate_on])
        step.terminated |= not events.isdisjoint(rules.terminate_on)
        step.truncated |= not events.isdisjoint(rules.truncate_on)
        step.truncated |= self._episode_steps == rules.max_steps and not step.terminated
        try:
            self._store(step, continues, sorted(events))
        except DiskFullError as error:
            self.disk_full = True
            return self._fail(
                step, "disk full", f"RECORDING IS PAUSED until there is room: {error}"
            )
        except InvalidInputError as error:
            if self.buffer is None:  # the settings do not fit these shapes, so no step ever will
                raise
            return self._fail(step, "bad message", str(error))
        pairs = zip(step.start.messages, step.end.messages, strict=True)
        repeated = any(old is new and not new.latched for old, new in pairs)
        self.first_step = self.first_step or step
        self.tally.count_step(not continues, repeated)
        self._last, self._set_events, self._ended_by = step.end, events, ending
        if step.terminated or step.truncated:
            self.stop_episode()
        return bool(ending)

    def _fail(self, step: Step, reason: str, detail: str) -> bool:
        self.drop(reason, detail)
        self.events_without_step(name for name, on in step.events.items() if on)
        return False

    def _compute(self, step: Step) -> None:
        for name, function in self._events.items():
            step.events[name] = bool(_evaluate(f"event {name!r}", function, step))
        if self._reward is not None:
            step.reward = _evaluate("reward", self._reward, step)

    def _store(self, step: Step, continues: bool, events: list[str]) -> None:
        if self.destination is None or self.skip:
            self.skip = max(self.skip - 1, 0)
            self._resumed = True
            return
        buffer = self.destination.buffer_for(step)
        if not self._stored_any:
            buffer.declare_events(self.config.event_names)
        if step.labels is not self._labels:
            self.note_drops()  # so that they count against the policy that had them
            buffer.set_provenance(**step.labels)
            self._labels = step.labels
        if not continues or self._resumed:
            buffer.start_episode(step.start.observation, stamp_ns=step.start.time)
        buffer.add(
            step.action, step.reward, step.end.observation, step.terminated, step.truncated, events,
            extras=self.destination.extras(step), stamp_ns=step.end.time,
        )  # fmt: skip
        if self.disk_full:
            self._warn("there is room again, so recording has resumed")
        self._stored_any, self._resumed, self.disk_full = True, False, False

    def note_ended_drops(self) -> None:
        """For frequent calls: a robot that is idle all night must not fill the journal."""
        if self.tally.last_problem is None:
            self.note_drops()

    def note_drops(self, **more: Any) -> None:
        """Keep the counts of dropped steps with the data."""
        new = self.tally.dropped - self._noted
        if self.buffer is not None and self._stored_any and (new or more):
            with suppress(DiskFullError):
                self.buffer.note(dropped=dict(new), **more)
                self._noted += new


def _evaluate(what: str, function: StepFunction, step: Step) -> float:
    try:
        result = function(
            observation=_read_only(step.start.observation),
            action=step.action.copy(),
            next_observation=_read_only(step.end.observation),
            events=dict(step.events),
        )
        value = float(np.asarray(result).item())
    except Exception as error:  # the user's code may raise anything
        raise UnusableError(f"{what} cannot be computed: {error!r}", "failed computation") from None
    if not math.isfinite(value):
        raise UnusableError(f"{what} came out as {value}", "failed computation")
    return value


def _read_only(observation: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.broadcast_to(value, value.shape) for name, value in observation.items()}
