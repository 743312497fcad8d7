"""One topic's recent messages, in the role that the config gives it."""

from bisect import bisect_right
from collections import deque

from replay_buffer_ros.config.models import Event, Flag, Reward
from replay_buffer_ros.config.signals import Command, Reading
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST, nanoseconds

HISTORY = 1000  # keys and holes that are kept from before the step in progress


class Series:
    """Messages in order, and the holes among them. Old keys outlive their messages."""

    def __init__(self, label: str, topic: str) -> None:
        self.label, self.topic = label, topic
        self.keys: list[Key] = []
        self.messages: list[Message] = []
        self.holes: deque[list[int]] = deque(maxlen=HISTORY)  # from and to
        self.gaps: dict[Key, list[int]] = {}  # a cache

    def add(self, message: Message) -> None:
        self.keys.append(message.key)
        self.messages.append(message)
        if self.holes and self.holes[-1][1] == LAST:
            self.holes[-1][1] = message.time

    def lose(self, time: int) -> None:
        while self.holes and self.holes[-1][1] >= time:
            time = min(time, self.holes.pop()[0])
        self.holes.append([time, LAST])

    def has_hole(self, start: int, end: int) -> bool:
        return next((to > start for since, to in reversed(self.holes) if since < end), False)

    def _index(self, key: Key) -> int:
        index = bisect_right(self.keys, key) - len(self.keys) + len(self.messages)
        return index if index > 0 else 0

    def between(self, after: Key, until: Key) -> list[Message]:
        return self.messages[self._index(after) : self._index(until)] if self.messages else []

    def newest(self, until: Key, count: int = 1) -> list[Message]:
        """The last `count` messages up to a key, the newest first."""
        index = self._index(until)
        return self.messages[max(index - count, 0) : index][::-1]

    def after(self, key: Key) -> Message | None:
        index = self._index(key)
        return self.messages[index] if index < len(self.messages) else None

    def trim(self, before: Key, keep: int) -> None:
        self.gaps.clear()
        del self.messages[: max(self._index(before) - keep, 0)]
        del self.keys[: max(bisect_right(self.keys, before) - HISTORY, 0)]


class Values[Spec: (Reading, Command)](Series):
    """Part of an observation or of an action."""

    def __init__(self, label: str, spec: Spec, period: int = 0, is_column: bool = False) -> None:
        super().__init__(label, spec.topic)
        self.spec: Spec = spec
        self.extract = Extractor(label, spec, period, is_column)


class Outcome(Series):
    """A reward, an event or an end flag. A flag's messages hold True, False or an error."""

    def __init__(self, label: str, spec: Reward | Event | Flag, delay: float | None) -> None:
        super().__init__(label, spec.topic or "")
        self.spec, self._last_yes = spec, (-LAST, 0)
        self.delay = None if delay is None else nanoseconds(delay)  # LAST: until the next state
        self.lag = (self.delay or 0) % LAST  # the time that it is declared to take

    def add(self, message: Message) -> None:
        super().add(message)
        self._last_yes = message.key if message.payload is True else self._last_yes

    def yeses(self, after: Key, until: Key) -> list[Message]:
        heard = self.between(after, until) if after < self._last_yes else []
        return [each for each in heard if each.payload is True]
