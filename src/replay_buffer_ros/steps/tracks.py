"""The recent messages of one topic, in the role that the config gives it."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise, takewhile

import numpy as np

from replay_buffer_ros.config.models import Command, Event, Flag, Reading, Reward, Signal
from replay_buffer_ros.errors import UnusableError
from replay_buffer_ros.signals.extractor import Extractor
from replay_buffer_ros.signals.flag import Detector
from replay_buffer_ros.signals.message import Key, Message
from replay_buffer_ros.steps.items import LAST, Handover, nanoseconds
from replay_buffer_ros.store import Array

_UNKNOWN_RATE_AGE_NS = 500_000_000
_UNKNOWN_TRIGGER_AGE_NS = 2_500_000_000
_SLOW_NS = 1_000_000_000
_OLDER_MESSAGES = 64  # searched for joints that the newest message lacks
_LOSSES = 1000


class Track:
    def __init__(self, label: str, topic: str) -> None:
        self.label = label
        self.topic = topic
        self.pending: deque[Message] = deque()
        self.times: deque[int] = deque(maxlen=17)
        self._losses: deque[list[int]] = deque()

    def add(self, message: Message) -> None:
        self.pending.append(message)
        self.times.append(message.time)
        if self._losses and self._losses[-1][1] == LAST:
            self._losses[-1][1] = message.time

    def lose(self, time: int) -> None:
        losses = self._losses
        if losses and losses[-1][1] >= time:
            time = min(time, losses.pop()[0])
        losses.append([time, LAST])
        if len(losses) > _LOSSES:  # nobody asks about this topic; joining two hides neither
            first = losses.popleft()[0]
            losses[0][0] = first

    def blind(self, start: int, end: int) -> bool:
        """Whether messages between the two times may be missing. Calls must not go back."""
        while self._losses and self._losses[0][1] < start:
            self._losses.popleft()
        return bool(self._losses) and self._losses[0][0] <= end

    def gaps(self) -> list[int]:
        return sorted([later - earlier for earlier, later in pairwise(self.times)])

    def interval(self) -> int | None:
        """The usual time between messages. A high quantile, so that bursts do not shorten it."""
        gaps = self.gaps()
        if len(gaps) < 3:
            return None
        if gaps[len(gaps) * 3 // 5] == 0:  # the clock is coarser than the topic
            return sum(gaps) // len(gaps)
        return gaps[(3 * len(gaps) - 1) // 4]

    def keeps_pace(self, period: int) -> bool:
        """Whether it has about one message in each period."""
        gaps = self.gaps()
        return bool(gaps) and abs(gaps[len(gaps) // 2] - period) < 0.15 * period

    def take(self, until: Key) -> list[Message]:
        pending, taken = self.pending, []
        while pending and pending[0].key <= until:
            taken.append(pending.popleft())
        return taken

    def peek(self, before: Key) -> list[Message]:
        return list(takewhile(lambda message: message.key < before, self.pending))

    def reset(self) -> None:
        """Forget everything that depends on the clock."""
        self.pending.clear()
        self.times.clear()
        self._losses.clear()


class ReadingTrack(Track):
    def __init__(self, label: str, reading: Reading, period: int | None) -> None:
        super().__init__(label, reading.topic)
        self.extract = Extractor(label, reading)
        self.makes_steps = False
        self._max_age = None if reading.max_age is None else nanoseconds(reading.max_age)
        self._period = period
        self._past: deque[Message] = deque(maxlen=_OLDER_MESSAGES)
        self._read: tuple[Message, Array] | None = None

    def add(self, message: Message) -> None:
        super().add(message)
        # While simulated time stands still, frames would pile up that no step can use.
        pending = self.pending
        crowded = len(pending) > _OLDER_MESSAGES and pending[-_OLDER_MESSAGES].time == message.time
        if crowded and not self.makes_steps:
            del pending[-_OLDER_MESSAGES]

    def pass_time(self, until: Key) -> None:
        self._past.extendleft(self.take(until))
        if self._past and self.extract.shape is not None and self.extract.joints.names is None:
            newest = self._past[0]
            self._past.clear()  # frames are large
            self._past.append(newest)

    def max_age(self) -> int:
        if self._max_age is not None or self._period is None:
            return LAST if self._max_age is None else self._max_age
        interval = self.interval()
        if interval is None and self.makes_steps:  # it may simply be slower than the rate
            return max(_UNKNOWN_TRIGGER_AGE_NS, 5 * self._period // 2)
        if self._past and self._past[0].latched and (interval or LAST) > _SLOW_NS:
            return LAST  # a goal or a map, not a sensor
        return max(5 * interval // 2 if interval else _UNKNOWN_RATE_AGE_NS, 5 * self._period // 2)

    def read(self, time: int, until: Key) -> tuple[Message, Array]:
        """Return the newest message up to `until` and its value, if it is fresh at `time`."""
        self.pass_time(until)
        if not self._past:
            raise UnusableError(f"{self.label}: waiting for {self.topic}", "no observation")
        newest = self._past[0]
        recent = self._max_age is None and time - newest.time <= (self._period or LAST)
        if not recent and time - newest.time > self.max_age():
            raise UnusableError(
                f"{self.label}: {self.topic} was silent for {(time - newest.time) / 1e9:.2f} s",
                "stale observation",
            )
        if self._read is None or self._read[0] is not newest:
            fresh = takewhile(lambda m: m is newest or time - m.time <= self.max_age(), self._past)
            self._read = newest, self.extract(fresh)
        return self._read

    def forget(self, until: Key) -> None:
        """Let no message from before a reset start the next episode, but for a standing one."""
        self.pass_time(until)
        if not (self._past and self._past[0].latched and self.max_age() == LAST):
            self._past.clear()

    def reset(self) -> None:
        self.forget((LAST, LAST))
        super().reset()


class CommandTrack(Track):
    def __init__(self, label: str, command: Command) -> None:
        super().__init__(label, command.topic)
        self.extract = Extractor(label, command)
        self.when_silent = command.when_silent
        self._timeout = LAST if command.timeout is None else nanoseconds(command.timeout)
        self._past: deque[Message] = deque(maxlen=_OLDER_MESSAGES)

    def pass_time(self, until: Key) -> None:
        self._past.extendleft(self.take(until))

    def answer(self, seen: Key, start: Key, end: Key, skip_first: bool) -> tuple[Key, Array]:
        """Return the command that answered the observation whose newest message was `seen`."""
        self.pass_time(start)
        within = self.peek(end)
        if skip_first and len(within) == 2:
            del within[0]
        in_force = self._past[0] if self._past else None
        held = list(self._past) if self.when_silent == "hold" else []
        # On a coarse clock, a command with the observation's own stamp is taken to follow it.
        if in_force and (
            in_force.key > seen or (start[1] == LAST and in_force.time == seen[0] and not within)
        ):
            answers = [each for each in self._past if each.time >= seen[0]]
            return in_force.key, self.extract(answers + within + held)
        if within:
            return within[0].key, self.extract(within + held)
        if held and start[0] - held[0].time <= self._timeout:
            return start, self.extract(held)
        if self.when_silent == "zero" or held:
            if self.extract.shape is None and in_force:
                self.extract(self._past)
            if self.extract.shape is not None:
                return start, np.zeros(self.extract.shape, self.extract.dtype)
        raise UnusableError(f"{self.label}: nothing on {self.topic} in this step", "no action")

    def forget(self, until: Key) -> None:
        self.take(until)
        self._past.clear()

    def reset(self) -> None:
        self._past.clear()
        super().reset()


class OutcomeTrack(Track):
    """A reward or flag. It remembers how it has been published, for `bursts` to pair it by."""

    def __init__(self, label: str, topic: str) -> None:
        super().__init__(label, topic)
        self.trailing = False  # in the last step it came after the state
        self.seen_before_answer = False  # which proves that it follows its state
        self.leading_steps = 0  # steps in a row in which it came before the state
        self.steps_with_message = 0  # in a row
        self.ever_silent = False

    @property
    def dense(self) -> bool:
        """Whether each state has one of its messages."""
        raise NotImplementedError

    def ends_episode(self, message: Message) -> bool:
        return False


class RewardTrack(OutcomeTrack):
    def __init__(self, reward: Reward, topic: str) -> None:
        super().__init__("reward", topic)
        self._extract = Extractor(
            "reward", Signal(topic=topic, fields=reward.fields, dtype="float64")
        )
        self._when_silent = reward.when_silent
        self.held: float | None = None
        self._owed = False  # the last step had none
        self._one_each = True

    @property
    def dense(self) -> bool:
        return self._when_silent == "drop"

    def runs_on_a_timer(self, period: int) -> bool:
        """Whether its recent messages came singly, one in each period, with none left out."""
        steady = all(abs(gap - period) < period / 2 for gap in self.gaps())
        return self.dense and steady and self.keeps_pace(period)

    def expect_one(self) -> None:
        """Of two messages in this step, one would belong to the step before."""
        self._owed = self._one_each = True

    def total(self, messages: Sequence[Message]) -> float:
        owed, self._owed = self._owed, self.dense and not messages
        if owed and len(messages) > 1 and self._one_each:
            raise UnusableError(f"reward: {self.topic} came a step late", "late message")
        self._one_each &= len(messages) <= 1
        values = [self._extract([message]) for message in messages]
        if values and values[0].size > 1 and not self._extract.signal.fields:
            raise UnusableError(f"reward: {self.topic} has {values[0].size} numbers; give fields")
        if values:
            self.held = float(values[-1].sum())
            return float(sum(value.sum() for value in values))
        if self._when_silent == "zero":
            return 0.0
        if self._when_silent == "hold" and self.held is not None:
            return self.held
        raise UnusableError(f"reward: nothing on {self.topic} in this step", "no reward")


class FlagTrack(OutcomeTrack):
    def __init__(self, label: str, topic: str, flag: Flag | Event, hold: float | None) -> None:
        super().__init__(label, topic)
        self._detect = Detector(label, topic, flag.fields)
        self._hold = None if hold is None else nanoseconds(hold)
        self._set_at: int | None = None  # the time of the last message, if that said yes
        self._last: Message | None = None
        self._said: tuple[bool, frozenset[bytes]] | None = None  # in the last message, and by whom
        self._orphan: Message | None = None  # whose publisher has gone, and so cannot release it
        self._has_said_no = False
        self._repeats = False  # so it does not publish only on a change
        self.guesses_hold = hold is None
        self.announces_release = False  # known from a message that is still to come
        self.cut_short: int | None = None  # how long a press lasted that we took for one event
        self._cleared_by_guess = False

    def says_yes(self, message: Message) -> bool:
        try:
            return self._detect(message)
        except UnusableError:
            return False

    @property
    def dense(self) -> bool:
        says_no = self._has_said_no or not all(map(self.says_yes, list(self.pending)[:2]))
        return says_no and (not self.ever_silent or (self._repeats and self.steps_with_message > 1))

    def is_set(self, messages: Iterable[Message], start: int, free_running: bool) -> bool:
        """Whether any of a step's messages says yes, or a step without one holds the level."""
        heard = found = False
        for message in messages:
            value, heard = self._detect(message), True
            found |= value
            self._repeats |= (value, message.senders) == self._said
            if self._cleared_by_guess and self._set_at is not None and not value:
                self.cut_short = message.time - self._set_at
            self._cleared_by_guess = False
            self._has_said_no |= not value
            self._last, self._said = message, (value, message.senders)
            self._set_at = message.time if value else None
        if heard or self._set_at is None or self._last is self._orphan:
            return found
        held = max(start - self._set_at, 0) < self._hold_ns(free_running)
        self._cleared_by_guess = self.guesses_hold and not (
            held or self._has_said_no or self._repeats
        )
        return held

    def _hold_ns(self, free_running: bool) -> int:
        if self._hold is not None:
            return self._hold
        if (self._has_said_no or self.announces_release) and not self._repeats:
            return LAST  # it will announce the release
        interval = self.interval() or LAST
        regular = self._has_said_no or (free_running and interval < _UNKNOWN_RATE_AGE_NS)
        # A step without a message ends before the next one is due.
        return interval if regular and interval < LAST else 0

    def forget(self) -> None:
        self._set_at = None

    def hand_over(self, change: Handover) -> None:
        newest = self.pending[-1] if self.pending else self._last
        senders = newest.senders if newest and self.guesses_hold else frozenset()
        if senders & change.gone and not senders & change.live:
            self._orphan = newest


class EndTrack(FlagTrack):
    """`terminated` or `truncated`."""

    def __init__(self, label: str, flag: Flag) -> None:
        super().__init__(label, flag.topic, flag, hold=0)

    def ends_episode(self, message: Message) -> bool:
        return self.says_yes(message)
