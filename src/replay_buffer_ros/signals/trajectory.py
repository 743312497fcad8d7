"""Follow a JointTrajectory through time. That also covers a policy's chunk of actions."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from replay_buffer_ros.config.field_paths import FieldPath
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.joints import JointsReader
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.stamps import DIFFERENT_CLOCKS_NS, header_ns, stamp_ns
from replay_buffer_ros.store import Array


class TrajectoryReader(JointsReader):
    """With `fields`, or as an observation, it is read like any message with joints."""

    default_paths: ClassVar[list[FieldPath]] = [FieldPath("points[0].positions")]

    def read(self, message: Message, older: Iterator[Message], until: int | None) -> Array:
        if until is None or self.paths:
            return super().read(message, older, until)
        begun = (each for each in chain([message], older) if start_of(each) < until)
        if (running := next(begun, None)) is None:
            raise UnusableError("its trajectory has not begun", "no action")
        if not running.content.points:
            raise UnusableError(
                "the trajectory was cancelled, so there is no set point", "no action"
            )
        return super().read(running, begun, until)

    def columns(self, message: Message, until: int | None) -> list[Array]:
        if self.paths or until is None or not message.content.points:
            return super().columns(message, until)
        return [_set_point(message.content.points, until - start_of(message), self.period)]

    def runs_at(self, message: Message, time: int) -> bool:
        points = [] if self.paths else message.content.points
        return bool(points) and start_of(message) + stamp_ns(points[-1].time_from_start) > time


def start_of(trajectory: Message) -> int:
    """A controller starts at the header's stamp, and at once if that is zero."""
    stamp = header_ns(trajectory.content)
    is_ours = stamp is not None and abs(stamp - trajectory.time) < DIFFERENT_CLOCKS_NS
    return stamp if stamp is not None and is_ours else trajectory.time


def _set_point(points: list[Any], elapsed: int, period: int) -> Array:
    """Points that come a step apart or closer are actions, and are not blended."""
    times = [stamp_ns(each.time_from_start) for each in points]
    if times != sorted(times) or (len(times) > 1 and times[0] == times[-1]):
        raise UnusableError("its points' time_from_start do not increase; pick one with `fields`")
    at = min(bisect_left(times, elapsed - period // 100), len(points) - 1)
    after, span = points[at], times[at] - times[at - 1]
    if at == 0 or elapsed >= times[at] or span <= 1.05 * period:
        return np.asarray(after.positions)
    before, share = points[at - 1], (elapsed - times[at - 1]) / span
    start, end = np.asarray(before.positions), np.asarray(after.positions)
    if start.shape != end.shape:
        raise UnusableError("its points have different numbers of positions")
    # As ros2_control does: a line, or a cubic where both points have velocities.
    line: Array = start + share * (end - start)
    if not len(before.velocities) == len(after.velocities) == len(start):
        return line
    leaving, arriving = (
        np.asarray(p.velocities) * span / 1e9 - (end - start) for p in (before, after)
    )
    cubic: Array = line + share * (1 - share) * ((1 - share) * leaving - share * arriving)
    return cubic
