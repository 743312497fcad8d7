"""Put messages and notices on the timeline, and take old ones off it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from replay_buffer_ros.config.signals import Reading
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.flag import Detector
from replay_buffer_ros.signals.label import label_of
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.signals.tf import Tree
from replay_buffer_ros.signals.video import Video
from replay_buffer_ros.steps.items import LAST, Handover, Label, Loss, Reporter, Start, nanoseconds
from replay_buffer_ros.steps.observe import OLDER_MESSAGES
from replay_buffer_ros.steps.series import HISTORY, Outcome, Series
from replay_buffer_ros.steps.timeline import EVER, NEARBY, NEVER, Timeline


def _stream(line: Timeline, spec: Reading) -> Tree | Video:
    """What must see every message of a sensor, because each builds on those before."""
    age = None if spec.max_age is None else nanoseconds(spec.max_age)
    return (
        Tree(
            spec.tf, spec.static_topic, LAST if age is None and line.lockstep else age, line.period
        )
        if spec.tf
        else Video()
    )


class Intake:
    """The timeline's only writer of messages. Topics are named as in the config."""

    def __init__(self, line: Timeline, reporter: Reporter) -> None:
        self._line, self._reporter = line, reporter
        self._flags = [*line.events.values(), *line.ends.values(), *filter(None, [line.starter])]
        self._counted: list[Series] = [*line.action, *filter(None, [line.reward])]
        self._series = [*line.sensors, *self._counted, *line.proposal, *self._flags]
        self.takers: dict[str, list[Callable[[Message], None]]] = defaultdict(list)
        self._streams: dict[Series, Tree | Video] = {}
        for sensor in line.sensors:
            spec, stream = sensor.spec, self._streams.setdefault(sensor, _stream(line, sensor.spec))
            for topic in (spec.topic, spec.static_topic) if spec.tf else (spec.topic,):
                self.takers[topic].append(partial(self._add_reading, sensor, stream))
        for series in (each for each in (*self._counted, *line.proposal) if each.topic):
            self.takers[series.topic].append(series.add)
        for flag in self._flags:
            detect = Detector(flag.label, flag.topic, flag.spec.fields)
            self.takers[flag.topic].append(partial(self._add_flag, flag, detect))
        for name, topic in line.config.labels.items():
            self.takers[topic].append(partial(self._add_label, name))
        line.labels.add(Message("", -LAST, {}, key=NEVER))

    def _add_reading(self, sensor: Series, stream: Tree | Video, sent: Message) -> None:
        if (message := stream.take(sent)) is None:
            return
        if self._line.lockstep and sensor.messages:
            states, previous = self._line.states.keys, sensor.messages[-1]
            if len(states) - bisect_right(states, previous.key) == 1:
                message.in_step = previous.in_step + 1
        sensor.add(message)
        # While simulated time stands still, frames would pile up that no step can use.
        messages, makes_steps = sensor.messages, self._line.lockstep and sensor is self._line.states
        crowded = len(messages) > OLDER_MESSAGES and messages[-OLDER_MESSAGES].time == message.time
        if crowded and not makes_steps:
            del messages[-OLDER_MESSAGES], sensor.keys[-OLDER_MESSAGES]

    def _add_flag(self, flag: Outcome, detect: Detector, message: Message) -> None:
        if message.latched and flag in self._line.ends.values() and not self._line.commands.keys:
            return  # it is about an episode from before the bag
        try:
            said: bool | UnusableError = bool(detect(message))
        except UnusableError as error:
            said = error
        flag.add(Message(flag.topic, message.time, said, senders=message.senders, key=message.key))

    def _add_label(self, name: str, message: Message) -> None:
        try:
            self._set_label(name, label_of(message), message.key)
        except UnusableError as error:
            self._set_label(name, None, message.key)  # the old value has been superseded
            self._reporter.warn("bad label", str(error))

    def _set_label(self, name: str, value: Any, key: Key) -> None:
        labels = self._line.labels
        if (old := labels.messages[-1].payload).get(name, old) != value:
            labels.add(Message("", key[0], old | {name: value}, key=key))

    def notice(self, item: Loss | Start | Handover | Label, key: Key) -> None:
        line = self._line
        if isinstance(item, Label):
            self._set_label(item.name, item.value, key)
            return
        for series in (each for each in self._series if each.topic == item.topic):
            if series in self._streams and not isinstance(item, Handover):
                self._streams[series].lose()
            if isinstance(item, Loss):
                series.lose(item.time)
            elif isinstance(item, Start):
                self._start(series, item.fresh, key)
            elif isinstance(series, Outcome) and series in line.events.values():
                self._hand_over(series, item, key)
        for name, topic in line.config.labels.items():
            if topic == item.topic and isinstance(item, Loss):
                self._set_label(name, None, key)

    def _start(self, series: Series, fresh: bool, key: Key) -> None:
        line = self._line
        if series in self._counted and not fresh:  # what a flag said before we listened is past
            series.lose(series.keys[-1][0] if series.keys else -LAST)
        # A goal may come from a new process each time, but a sensor's new publisher is a restart.
        least = 1 if series is line.states and line.config.trigger else NEARBY // 4
        recent = series.keys[-least:]
        streams = len(recent) == least and recent[-1][0] - recent[0][0] <= least * 5 * line.period
        if streams and series in line.sensors:
            line.barriers.append(key)

    def _hand_over(self, flag: Outcome, change: Handover, key: Key) -> None:
        """A level ends with its publisher, which can no longer release it."""
        for last in flag.newest(EVER):
            orphaned = last.senders & change.gone and not last.senders & change.live
            if orphaned and last.payload is True and self._line.config.hold_of(flag.spec) is None:
                flag.add(Message(flag.topic, key[0], False, key=key))

    def trim_frames(self, observed: Key) -> None:
        for sensor in self._line.sensors:  # frames are large, and joints small
            by_joint = sensor.extract.shape is None or sensor.extract.meaning.joints is not None
            sensor.trim(observed, OLDER_MESSAGES if by_joint else 1)

    def trim(self, step_start: Key) -> None:
        """Let go of what neither the step in progress nor a later one can need."""
        line = self._line
        for series in (*self._counted, *line.proposal, line.labels):
            series.trim(step_start, OLDER_MESSAGES)
        if (opening := line.opening(step_start)) < step_start:  # before its key is forgotten
            for series in (*self._counted, *line.proposal):
                series.trim(opening, 0)
        for flag in self._flags:
            flag.trim(step_start, HISTORY)
        del line.barriers[: -len([each for each in line.barriers if each >= step_start]) - 1]
        line.stops[:] = [each for each in line.stops if each >= step_start]

    def clear(self) -> None:
        """Start again on another clock. Only labels, levels and latched observations remain."""
        line = self._line
        for series in (*self._series, line.labels):
            last = series.messages[-2:] if series in (*line.events.values(), line.labels) else []
            last += [m for m in series.messages[-1:] if m.latched and series in line.sensors]
            series.messages[:] = [replace(each, time=-LAST, key=NEVER) for each in last]
            series.keys[:] = [NEVER] * len(last)
            series.holes.clear()
            series.gaps.clear()
        for stream in self._streams.values():
            stream.restart()
        line.now, line.barriers, line.stops = NEVER, [], []
