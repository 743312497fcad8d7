"""What the robot saw at an instant."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, takewhile
from typing import Any

from replay_buffer_ros.config.signals import Reading
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.fields import join
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.signals.shapes import has_enough, settle_shape
from replay_buffer_ros.steps.boundaries import final_key
from replay_buffer_ros.steps.items import LAST, SECOND, nanoseconds
from replay_buffer_ros.steps.series import Values
from replay_buffer_ros.steps.timeline import NEVER, Boundary, Timeline
from replay_buffer_ros.store import Array, Frame

GAP = "gap"
STOP = "cut short"  # the reason for a step that a call, or the start or end of listening, cut short
_IN_STEP = 16
OLDER_MESSAGES = 64  # searched for joints that the newest message lacks


@dataclass(slots=True, eq=False)
class Moment:
    """The observation at a boundary. With a `problem`, it has only the parts that could be read."""

    at: Boundary
    observation: dict[str, Array] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)  # but for standing ones, such as a goal
    problem: UnusableError | None = None

    def finished(self) -> dict[str, Array]:
        """The observation, once its frames are encoded. Raises what is wrong with it."""
        if self.problem:
            raise self.problem
        for value in self.observation.values():
            if isinstance(value, Frame):
                value.wait()
        return self.observation


def observe(line: Timeline, at: Boundary) -> Moment:
    moment = Moment(at)
    if at.blank:
        silence = f"{line.states.label}: {line.states.topic} was silent"
        line.need(at.key)
        moment.problem = UnusableError(silence, STOP if at.key in line.stops else GAP)
        return moment
    for name, sensors in line.observation.items():
        try:
            moment.observation[name] = join([_read(line, each, moment) for each in sensors])
        except UnusableError as error:
            moment.problem = moment.problem or error
    return moment


def _read(line: Timeline, sensor: Values[Reading], moment: Moment) -> Array:
    at, until = moment.at, moment.at.key
    if at.final:
        until = final_key(line, sensor, *at.final)
    elif line.config.trigger and sensor.topic != line.states.topic:  # it may share the stamp
        answer = line.lockstep and line.commands.after(until)
        until = min((at.time, LAST), answer.key if answer else (LAST, 0))
    line.need(until)
    if not (recent := sensor.newest(until, OLDER_MESSAGES)):
        raise UnusableError(f"{sensor.label}: waiting for {sensor.topic}", "no observation")
    newest, floor = recent[0], line.floor(until)
    # The usual case, which no pace can make stale.
    is_plain = (
        at.time - newest.time <= line.period and sensor.spec.max_age is None and not newest.latched
    )
    age = line.period if is_plain else _max_age(line, sensor, until)
    if newest.expires is not None:
        age = LAST if newest.latched else newest.expires - newest.time
    if at.time - newest.time > age:
        silence = f"{sensor.topic} was silent for {(at.time - newest.time) / 1e9:.2f} s"
        silence = silence if newest.expires is None else f"a transform on {sensor.topic} is too old"
        raise UnusableError(f"{sensor.label}: {silence}", "stale observation")
    if at.time - newest.time > 3 * line.period // 4 and sensor.has_hole(newest.time, at.time):
        raise UnusableError(f"{sensor.label}: {sensor.topic} lost messages", "lost message")
    if line.lockstep and sensor.spec.max_age is None and sensor is not line.states:
        _check_in_step(line, sensor, newest, at.key)
    if not (newest.latched and age == LAST):
        moment.messages.append(newest)
        if line.config.trigger and _trails(line, sensor, newest, floor):
            raise UnusableError(f"waiting for {sensor.topic} after the reset", "no observation")

    def is_fresh(each: Message) -> bool:  # asked only while joints are missing
        return each.key > floor and at.time - each.time <= _max_age(line, sensor, until)

    return extract(line, sensor, newest, takewhile(is_fresh, recent[1:]))


def _check_in_step(line: Timeline, sensor: Values[Reading], newest: Message, state: Key) -> None:
    """Lockstep has no pace by which a message grows old, so its age is counted in states."""
    keys = line.states.keys
    missed = bisect_right(keys, state) - bisect_right(keys, newest.key) > 1
    if missed and (newest.in_step >= _IN_STEP or sensor.has_hole(newest.time, state[0])):
        raise UnusableError(
            f"{sensor.label}: {sensor.topic} has no message for this state; if its last value "
            "stands until the next, add `max_age: .inf` to it",
            "stale observation",
        )


def _trails(line: Timeline, sensor: Values[Reading], message: Message, end: Key) -> bool:
    """Whether it is the final state's, from a sensor that comes just after each state."""
    if sensor.topic == line.states.topic or end == NEVER or message.key <= end:
        return False
    reach = line.reach(line.states, end)
    since, until = (end[0] - reach, 0), (end[0] + reach, LAST)
    if line.lockstep:  # where time says nothing
        since, until = (
            max([NEVER, *(m.key for m in line.commands.newest(end))]),
            line.opening(message.key),
        )
    index = bisect_left(sensor.keys, message.key)
    return message.key <= until and not (index and sensor.keys[index - 1] >= since)


def _max_age(line: Timeline, sensor: Values[Reading], key: Key) -> int:
    if sensor.spec.max_age is not None or line.lockstep:
        return LAST if sensor.spec.max_age is None else nanoseconds(sensor.spec.max_age)
    interval = line.interval(sensor, key)
    if sensor.newest(key)[0].latched and (interval or LAST) > SECOND:
        return LAST  # a goal or a map, not a sensor
    if interval is None and line.config.trigger:  # it may be as slow as the trigger
        return line.silence(key)
    return 5 * max(interval or SECOND // 5, line.period) // 2


def extract(
    line: Timeline,
    series: Values[Any],
    newest: Message,
    older: Iterable[Message],
    until: int | None = None,
) -> Array:
    """One odd first message, such as a lidar's partial turn, must not fix a buffer's shapes."""
    if series.extract.shape is None:
        ahead = line.bounded(newest.key, series.keys[0][0] + SECOND)
        if not has_enough(series.extract, first := series.between(NEVER, ahead)):
            line.need(ahead, series.topic)
        settle_shape(series.extract, first)
    value: Array = series.extract(chain([newest], older), until)
    return value
