"""Send a policy's actions, and nothing else but a zero Twist to stop."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from rclpy.duration import Duration

from replay_buffer_ros.config.signals import Command
from replay_buffer_ros.errors import InvalidInputError, UnusableError
from replay_buffer_ros.nodes.recorder.listener import message_type
from replay_buffer_ros.signals.fields import join
from replay_buffer_ros.signals.message import Message
from replay_buffer_ros.signals.writers import Writer
from replay_buffer_ros.steps.series import Values
from replay_buffer_ros.steps.timeline import Timeline
from replay_buffer_ros.store import Array, Field, cast_exactly

_DELIVERY = Duration(seconds=1)


@dataclass
class _Part:
    publisher: Any
    write: Writer
    low: Array
    high: Array


def bounded_commands(line: Timeline) -> list[tuple[Values[Command], list[tuple[float, float]]]]:
    """A proposal without bounds has those of the action's part in its place, if that is alike."""
    sent, found = line.proposal or line.action, []
    twins = line.action if len(sent) == len(line.action) else sent
    for part, twin in zip(sent, twins, strict=True):
        is_alike = (twin.spec.fields, twin.spec.joints) == (part.spec.fields, part.spec.joints)
        bounds = part.spec.bounds or (is_alike and twin.spec.bounds)
        if not bounds or not np.isfinite(bounds).all():
            raise InvalidInputError(
                f"{part.label}: {part.topic} needs finite `bounds`, which limit what is sent"
            )
        found.append((part, bounds))
    return found


class Actuators:
    """Raises UnusableError while a topic has no subscriber to take its type from."""

    def __init__(self, node: Any, line: Timeline) -> None:
        commands = bounded_commands(line)
        kinds = [_kind(node, part) for part, _ in commands]
        self._parts = [
            _part(node, kind, part, bounds, line.period)
            for kind, (part, bounds) in zip(kinds, commands, strict=True)
        ]
        self.low, self.high = (
            join([getattr(p, side) for p in self._parts]) for side in ("low", "high")
        )
        self._has_moved = False

    def check_heard(self) -> None:
        for publisher in (part.publisher for part in self._parts):
            if not publisher.get_subscription_count():
                raise _unheard(publisher.topic_name)

    def shared_topics(self, node: Any) -> list[str]:
        names = (part.publisher.topic_name for part in self._parts)
        return [name for name in names if node.count_publishers(name) > 1]

    def clipped(self, action: ArrayLike) -> list[list[Any]]:
        """Check the whole action, and return each part's numbers."""
        values = Field(np.dtype(float), self.low.shape).coerce("the action", action).ravel()
        if not np.isfinite(values).all():
            raise InvalidInputError(
                f"the action is {values}, which is not finite; nothing was sent"
            )
        values, parts = values.clip(self.low.ravel(), self.high.ravel()), []
        for part in self._parts:
            own, values = values[: part.write.size], values[part.write.size :]
            parts.append(cast_exactly("the action", own, part.low.dtype).tolist())
        return parts

    def send(self, numbers: list[list[Any]], stamp_ns: int) -> list[Any]:
        """Return the messages. Unless every part has a subscriber, none is sent."""
        messages = [
            part.write(own, stamp_ns) for part, own in zip(self._parts, numbers, strict=True)
        ]
        self.check_heard()
        self._has_moved = True
        for part, message in zip(self._parts, messages, strict=True):
            part.publisher.publish(message)
        return messages

    def stop(self, stamp_ns: int) -> None:
        """Other kinds may be positions, for which zero is a place to go to."""
        for part in self._parts:
            if part.write.stops and self._has_moved:
                part.publisher.publish(part.write([0.0] * part.write.size, stamp_ns))
        self._has_moved = False

    def flush(self) -> None:
        for part in self._parts:
            part.publisher.wait_for_all_acked(_DELIVERY)


def _unheard(topic: str) -> UnusableError:
    return UnusableError(f"action: nothing subscribes to {topic}", "no subscriber")


def _kind(node: Any, part: Values[Command]) -> type:
    subscribers = node.get_subscriptions_info_by_topic(part.topic)
    names = {part.spec.type} if part.spec.type else {each.topic_type for each in subscribers}
    if not names:
        raise _unheard(node.resolve_topic_name(part.topic))
    if len(names) > 1:
        raise InvalidInputError(
            f"action: {part.topic} is taken as {sorted(names)}; give its `type`"
        )
    try:
        return message_type(name := names.pop())
    except (ImportError, AttributeError) as error:
        raise InvalidInputError(f"action: {part.topic}: cannot load {name}: {error}") from None


def _part(
    node: Any, kind: type, part: Values[Command], bounds: list[tuple[float, float]], period: int
) -> _Part:
    write = Writer(kind, part.spec, period)
    if len(bounds) not in (1, write.size):
        raise InvalidInputError(
            f"action: {part.topic} takes {write.size} numbers, but bounds has {len(bounds)} pairs"
        )
    # The limits as they read back from messages, which are not sent, settle the type and shape.
    limits = []
    for numbers in np.broadcast_to(bounds, (write.size, 2)).T.tolist():
        try:
            limits.append(part.extract([Message(part.topic, 0, write(numbers, 0))], period))
        except (UnusableError, OverflowError, AssertionError) as error:
            raise InvalidInputError(
                f"action: {part.topic} cannot take its bounds: {error}"
            ) from None
    # One deep, or a controller that was frozen would get a run of old commands.
    return _Part(node.create_publisher(kind, part.topic, 1), write, *limits)
